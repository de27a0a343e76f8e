// cuDNN's scaled operations, against their formulas. tests/cudnn compares them with cuDNN itself.

#include <cmath>

#include "support/testing.hpp"

namespace fusewise::test {
namespace {

constexpr auto add = BinaryTensorOp::add, mul = BinaryTensorOp::mul;
constexpr auto min = BinaryTensorOp::min, max = BinaryTensorOp::max;

SUITE_ON_EACH_DEVICE(Scaled);

TEST_P(Scaled, RoundsEachProductAndSumAsWritten) {
  const std::vector<float> a = {0.1F, -7.3F, 1e-3F, 2.7F, 5.5F, -0.9F}, b = {0.7F, -1.9F, 3.3F};
  const std::vector<float> c = {1.1F, 0.3F, -4.7F, 9.9F, 0.01F, 6.1F};
  for (const BinaryTensorOp op : {add, mul, min, max}) {
    const Tensor result = tensor(c, Shape{2, 3});
    op_tensor(op, 1.3, tensor(a, Shape{2, 3}), -0.7, tensor(b), 0.3, result);
    std::vector<float> expected;
    for (std::size_t i = 0; i < c.size(); ++i) {
      const float x = 1.3F * a[i], y = -0.7F * b[i % 3];
      expected.push_back((op == add   ? x + y
                          : op == mul ? x * y
                          : op == min ? std::min(x, y)
                                      : std::max(x, y)) +
                         0.3F * c[i]);
    }
    EXPECT_EQ(result.to_vector<float>(), expected);
  }
}

TEST_P(Scaled, HasTheUnaryFormsAndTheRelatives) {
  const Tensor a = tensor<float>({1, 4}), c = tensor<float>({10, 20});
  op_tensor(UnaryTensorOp::sqrt, 4, a, 0.5, c);
  EXPECT_THAT(c.to_vector<float>(), ElementsAre(7, 14));
  op_tensor(UnaryTensorOp::not_, 2, a, 1, c);
  EXPECT_THAT(c.to_vector<float>(), ElementsAre(6, 7));
  add_tensor(3, a, -1, c);
  EXPECT_THAT(c.to_vector<float>(), ElementsAre(-3, 5));
  transform_tensor(1, flip(c, {0}), 2, c);
  EXPECT_THAT(c.to_vector<float>(), ElementsAre(-1, 7));
  scale_tensor(c, 0.5);
  EXPECT_THAT(c.to_vector<float>(), ElementsAre(-0.5, 3.5));
  set_tensor(c, 0.1);
  EXPECT_THAT(c.to_vector<float>(), ElementsAre(0.1F, 0.1F));
}

TEST_P(Scaled, CountsAnOperandOfScaleZeroAsZeros) {
  const Tensor poison = tensor<float>({nan, inf}), b = tensor<float>({-3, 3});
  for (const Expr& zero : {Expr(0), Expr(tensor<float>({0}, Shape{}))}) {
    const auto result = [&](BinaryTensorOp op, const Tensor& other) {
      const Tensor c = eval(poison);
      op_tensor(op, zero, poison, 1, other, zero, c);
      return c.to_vector<float>();
    };
    EXPECT_THAT(result(add, b), ElementsAre(-3, 3));
    EXPECT_THAT(result(max, b), ElementsAre(0, 3));
    EXPECT_THAT(result(mul, poison), ElementsAre(0, 0));
  }
  EXPECT_THAT(values(0 * poison), testing::Each(testing::IsNan()));
}

TEST_P(Scaled, FollowsTheNanPolicy) {
  const Tensor a = tensor<float>({nan, 1}), b = tensor<float>({2, nan}), c = counting({2});
  op_tensor(min, 1, a, 1, b, 0, c);
  EXPECT_THAT(c.to_vector<float>(), testing::Each(testing::IsNan()));
  op_tensor(min, 1, a, 1, b, 0, c, {.nan_policy = NanPolicy::ignore});
  EXPECT_THAT(c.to_vector<float>(), ElementsAre(2, 1));
}

TEST_P(Scaled, RoundsAndSaturatesAnIntegerResult) {
  const Tensor c = counting({5}, int8);
  add_tensor(0.5, tensor<int>({1, 3, 5, 1000, -1000}), 0, c);
  EXPECT_THAT(c.to_vector<int>(), ElementsAre(0, 2, 2, 127, -128));
  set_tensor(c, 300);
  EXPECT_THAT(c.to_vector<int>(), testing::Each(127));
}

TEST_P(Scaled, ComputesInFloat64ForWideOperandsUnlessTold) {
  const Tensor a = tensor<int>({(1 << 24) + 1}), c = counting({1}, int32);
  add_tensor(1, a, 0, c);
  EXPECT_EQ(c.item().as<int>(), (1 << 24) + 1);
  add_tensor(1, a, 0, c, {.compute_dtype = float32});
  EXPECT_EQ(c.item().as<int>(), 1 << 24);
}

TEST_P(Scaled, RefusesBadOperandsAndLeavesTheResultAlone) {
  const Tensor c = counting({2});
  EXPECT_ERROR(add_tensor(1, counting({3, 2}), 1, c), ValueError, "add_tensor", "(3, 2)", "(2,)");
  EXPECT_ERROR(add_tensor(c, c, 1, c), ValueError, "add_tensor", "scale");
  EXPECT_ERROR(add_tensor(1, counting({2}, complex64), 1, c), TypeError, "complex64");
  EXPECT_ERROR(scale_tensor(c, 2, {.compute_dtype = float16}), TypeError, "scale_tensor",
               "float16");
  EXPECT_THAT(c.to_vector<float>(), ElementsAre(0, 1));
}

}  // namespace
}  // namespace fusewise::test
