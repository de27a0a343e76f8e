// The C++ spellings of the gradients. python/tests/test_gradient_rules.py checks each rule.

#include "support/testing.hpp"

namespace fusewise::test {
namespace {

SUITE_ON_EACH_DEVICE(Gradients);

TEST_P(Gradients, AreOfOneInputOrOfSeveral) {
  const Tensor w = counting({2, 2}), x = tensor<float>({1, 10});
  const Expr loss = sum(matmul(matrix_transpose(w), x) * stop_gradient(x));
  const std::vector<Expr> both = grad(loss, {w, x});
  EXPECT_THAT(values(both[0]), ElementsAre(1, 10, 10, 100));
  EXPECT_THAT(values(both[1]), ElementsAre(10, 32));
  EXPECT_THAT(values(grad(loss, w(1))), ElementsAre(10, 100));
  EXPECT_THAT(values(grad(sum(grad(sum(x * x * x), x)), x)), ElementsAre(6, 60));
  EXPECT_THAT(values(vjp({x * x, x(0)}, {x}, {tensor<float>({1, 2}), 5})[0]), ElementsAre(7, 40));
}

TEST_P(Gradients, FuseWithTheUpdateInAPlan) {
  const Tensor w = tensor<float>({4, -8});
  const auto descend = [](const Expr& old) { return old - 0.25 * grad(sum(old * old), old); };
  const Plan step = prepare({.out = w}, descend, w);
  for (int i = 0; i < 2; ++i) step.run({w}, {.out = w});
  EXPECT_THAT(values(w), ElementsAre(1, -2));
  EXPECT_EQ(explain(descend(w)).kernels.size(), 1);
}

TEST_P(Gradients, AreRefusedWhereTheyWouldBeWrong) {
  const Tensor x = counting({2}), other = counting({2}), total = counting({2});
  total += x * 2;
  EXPECT_ERROR(grad(sum(total + x), x), ValueError, "reads a stored value");
  EXPECT_ERROR(grad(sum(x), {x, other}), ValueError, "not built from input 1");
  EXPECT_ERROR(grad(sum(x), tensor<int>({1})), TypeError, "int32");
  EXPECT_ERROR(vjp({x}, {x}, {}), ValueError, "1 outputs, but 0 cotangents");
}

TEST(LongGradients, OfALongChainTakeNoDeepStack) {
  const Tensor x = from_vector<double>({3});
  Expr y = x;
  for (int i = 0; i < 100'000; ++i) y = -y;
  EXPECT_EQ(grad(sum(y), x).shape(), x.shape());
}

}  // namespace
}  // namespace fusewise::test
