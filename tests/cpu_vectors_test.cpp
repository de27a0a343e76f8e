// A CPU kernel takes a row in whole vectors and in parts. Each element is written exactly once.

#include "support/testing.hpp"

namespace fusewise::test {
namespace {

TEST(CpuVectors, UpdateEachElementOnceAtAnyStartAndLength) {
  constexpr std::int64_t size = 400;
  for (const DType dtype : {uint8, float16, float64}) {
    const Tensor memory = empty({size}, dtype);
    for (const std::int64_t start : {0, 1, 29}) {
      for (std::int64_t length = 1; start + length < size; length += 1 + length / 16) {
        const Tensor row = slice(memory, 0, {start, start + length});
        eval(0, {.out = memory});
        eval(row + 1, {.out = row});
        // The first output sets the direction, so the second is stored backwards.
        const Tensor copy = empty({length}, dtype), backwards = flip(row, {0});
        eval({backwards + 0, backwards + astype(arange(0, length, 1) % 7, dtype)},
             {.out = {copy, backwards}});

        std::vector<float> expected(size);
        for (std::int64_t i = 0; i < length; ++i) {
          expected[start + length - 1 - i] = static_cast<float>(1 + i % 7);
        }
        ASSERT_EQ(memory.to_vector<float>(), expected) << dtype << ' ' << start << ' ' << length;
      }
    }
  }
}

TEST(CpuVectors, ThatHoldARareValueGiveTheBitsOfSingleElements) {
  const auto formula = [](const Expr& x) { return sin(x) + x; };
  for (const DType dtype : {float32, float64}) {
    std::vector<double> angles(1000);
    for (std::size_t i = 0; i < angles.size(); ++i) {
      angles[i] = static_cast<double>(i) * (i % 97 < 2 ? 1e17 : 0.01);
    }
    const Tensor x = eval(astype(from_vector(angles), dtype));
    const Tensor sines = empty(x.shape(), dtype), sums = empty(x.shape(), dtype);
    for (std::int64_t i = 0; i < x.size(); ++i) {
      eval(sin(select(x, 0, i)), {.out = select(sines, 0, i)});
      eval(formula(select(x, 0, i)), {.out = select(sums, 0, i)});
    }
    EXPECT_TRUE(same_bits(eval(sin(x)), sines));
    EXPECT_TRUE(same_bits(eval(formula(x), {.out = x}), sums));
  }
}

TEST(CpuVectors, OfALongPolynomialGiveTheBitsOfShortRows) {
  constexpr std::int64_t rows = 150, columns = 7;
  for (const DType dtype : {bfloat16, float32, float64}) {
    const Tensor x = eval(astype(arange(0, rows * columns, 1) * 0.01 - 5, dtype));
    const Tensor gapped = slice(empty({rows, columns + 1}, dtype), 1, {0, columns});
    eval(gelu(reshape(x, {rows, columns})), {.out = gapped});
    const Tensor expected = eval(reshape(gapped, x.shape()));
    EXPECT_TRUE(same_bits(eval(gelu(x)), expected)) << dtype;

    // A mask of this many lanes takes two registers.
    const Tensor flags = eval(zeros({x.size() + 64}, {bool_}));
    eval(gelu(x) < -0.125, {.out = slice(flags, 0, {0, x.size()})});
    const Expr unrounded = gelu(astype(x, dtype == float64 ? float64 : float32));
    const Expr wanted = concat({eval(unrounded) < -0.125, zeros({64}, {bool_})});
    EXPECT_TRUE(same_bits(flags, eval(wanted))) << dtype;
  }
}

TEST(CpuVectors, FillSeveralLargeOutputsOfAnyWidth) {
  constexpr std::int64_t length = 3'000'001;
  const Tensor x = eval(astype(arange(0, length, 1) % 101, float32));
  const std::vector<Tensor> outputs{empty({length}, float32), empty({length}, float16),
                                    slice(empty({length + 1}, int8), 0, {1})};
  const std::vector<Expr> formulas{x + 1, x + 2, astype(x + 3, int8)};
  ASSERT_THAT(explain(formulas, {.out = outputs}).kernels.at(0).skeleton, HasSubstr("may stream"));
  eval(formulas, {.out = outputs});

  std::vector<float> expected(length);
  for (std::size_t i = 0; i < expected.size(); ++i) expected[i] = static_cast<float>(i % 101);
  for (const Tensor& output : outputs) {
    for (float& value : expected) ++value;
    EXPECT_TRUE(output.to_vector<float>() == expected) << output.dtype();
  }
}

}  // namespace
}  // namespace fusewise::test
