// Products that are large enough for each of the CPU's ways of cutting one up.

#include <bit>

#include "oracle/summation.hpp"
#include "support/testing.hpp"

namespace fusewise::test {
namespace {

struct Extents {
  std::string_view name;
  std::int64_t rows, columns, k;
};

void PrintTo(const Extents& extents, std::ostream* stream) { *stream << extents.name; }

using CpuProduct = testing::TestWithParam<Extents>;

INSTANTIATE_TEST_SUITE_P(, CpuProduct,
                         testing::Values(Extents{"blocks_of_rows", 2203, 35, 300},
                                         Extents{"blocks_of_columns", 201, 1301, 270},
                                         Extents{"narrow_blocks", 17, 700, 1100},
                                         Extents{"shared_chunks", 11, 13, 60'001},
                                         Extents{"one_row", 1, 4500, 530},
                                         Extents{"one_long_row", 1, 50, 60'001},
                                         Extents{"few_columns", 3001, 3, 301}),
                         testing::PrintToStringParamName());

// The oracle checks some rows and columns, and the rest must equal the same sums in other layouts.
TEST_P(CpuProduct, HasTheSameBitsInEveryLayout) {
  const auto [name, rows, columns, k] = GetParam();
  oracle::Dice dice(name.size());
  const auto some = [](const Tensor& x, std::int64_t axis) {
    return flip(slice(flip(x, {axis}), axis, {0, x.shape()[axis], x.shape()[axis] / 7 + 1}),
                {axis});
  };
  const auto column_major = [](const Tensor& x) {
    return matrix_transpose(eval(matrix_transpose(x)));
  };
  for (const DType dtype : {float32, float64, int8, bfloat16}) {
    const Tensor a = random_matrix(dice, {rows, k}, dtype);
    const Tensor b = random_matrix(dice, {k, columns}, dtype);
    const DType wide = dtype == bfloat16 ? float32 : matmul(a, b).dtype();
    const Tensor sums = eval(astype(matmul(a, b), wide));
    const Tensor turned = eval(astype(matmul(column_major(a), column_major(b)), wide));
    EXPECT_TRUE(same_bits(turned, sums)) << dtype;

    // The oracle has only the portable sums of bfloat16, so a small product stands in for it.
    const Tensor left = some(a, 0), right = some(b, 1);
    const Tensor expected = dtype == bfloat16 ? eval(astype(matmul(left, right), wide))
                                              : oracle::multiply_in_order(left, right);
    EXPECT_TRUE(same_bits(some(some(sums, 0), 1), expected)) << dtype;
  }
}

/// One chain of FMAs, for some positions along K.
Tensor chain(const Tensor& a, const Tensor& b, const Slice& k) {
  return oracle::multiply_in_order(eval(astype(slice(a, 1, k), float32)),
                                   eval(astype(slice(b, 0, k), float32)));
}

Tensor multiply_in_amx_order(const Tensor& a, const Tensor& b) {
  constexpr std::int64_t step = 32;
  Tensor sums = eval(zeros({a.shape()[0], b.shape()[1]}));
  for (std::int64_t first = 0, k = b.shape()[0]; first < k; first += step) {
    const std::int64_t end = std::min(first + step, k);
    sums = eval(sums + (chain(a, b, {first, end, 2}) + chain(a, b, {first + 1, end, 2})));
  }
  return sums;
}

TEST(CpuProducts, AddBfloat16ByChainsOfFmas) {
  oracle::Dice dice(1);
  for (const oracle::Spread spread : oracle::spreads) {
    const Tensor a = random_matrix(dice, {45, 255}, bfloat16, spread);
    const Tensor b = random_matrix(dice, {255, 50}, bfloat16, spread);
    const bool has_amx =
        testing::PrintToString(explain(matmul(a, b))).find("by AMX") != std::string::npos;
    const Tensor expected = has_amx ? multiply_in_amx_order(a, b) : chain(a, b, {0, 255});
    for (const std::int64_t rows : {1, 3, 13, 45}) {
      EXPECT_TRUE(same_bits(eval(astype(matmul(slice(a, 0, {0, rows}), b), float32)),
                            slice(expected, 0, {0, rows})))
          << rows << " rows, spread " << static_cast<int>(spread);
    }
  }
}

TEST(CpuProducts, AddTheChunksOfFewRowsInOrder) {
  oracle::Dice dice(2);
  for (const DType dtype : {float32, float64}) {
    for (const std::int64_t k : {256, 700, 4096, 9001}) {
      const Tensor a = random_matrix(dice, {3, k}, dtype);
      const Tensor b = matrix_transpose(random_matrix(dice, {37, k}, dtype));
      EXPECT_TRUE(same_bits(eval(matmul(a, b)), oracle::multiply_in_order(a, b))) << dtype << k;
    }
  }
}

// Their tiles may differ in width. No other test has this epilogue, so the small one compiles
// first.
TEST(CpuProducts, OfLargeWeightsDoNotTakeTheKernelOfSmallOnes) {
  oracle::Dice dice(3);
  const Tensor a = random_matrix(dice, {2, 2048}, float32);
  for (const std::int64_t columns : {64, 1040, 1056}) {
    const Tensor b = matrix_transpose(random_matrix(dice, {columns, 2048}, float32));
    const Tensor expected = eval(-abs(oracle::multiply_in_order(a, b)));
    EXPECT_TRUE(same_bits(eval(-abs(matmul(a, b))), expected)) << columns;
  }
}

TEST(CpuProducts, GiveEachOfManyBatchesItsOwnSums) {
  oracle::Dice dice(3);
  const Tensor a = random_matrix(dice, {29, 31}, float32),
               b = random_matrix(dice, {31, 33}, float32);
  const auto repeated = [](const Tensor& x) {
    return eval(broadcast_to(x, {400, x.shape()[0], x.shape()[1]}));
  };
  EXPECT_TRUE(
      same_bits(eval(matmul(repeated(a), repeated(b))), repeated(oracle::multiply_in_order(a, b))));
}

using CpuQuantisedWeights = testing::TestWithParam<std::tuple<DType, DType>>;

INSTANTIATE_TEST_SUITE_P(, CpuQuantisedWeights,
                         testing::Combine(testing::Values(int4, uint4, int8),
                                          testing::Values(bfloat16, float16, float32)));

// Nothing but the speed would show that a change to a cast had hidden the pattern.
TEST(CpuProducts, RoundScaledIntegersBySplitting) {
  const std::string splitter = std::to_string(std::bit_cast<std::uint32_t>(0x1p16F + 1));
  const Tensor x = eval(ones({1, 256}, {bfloat16})), scales = eval(ones({64, 1}, {bfloat16}));
  for (const DType codes : {int4, uint4, int8, uint8}) {
    const Expr weights = astype(eval(ones({64, 256}, {codes})), bfloat16) * scales;
    EXPECT_NE(explain(matmul(x, matrix_transpose(weights))).kernels.at(0).source.find(splitter),
              std::string::npos)
        << codes;
  }
}

TEST_P(CpuQuantisedWeights, HaveTheBitsThatStoringThemGives) {
  const auto [codes, dtype] = GetParam();
  constexpr std::int64_t columns = 77, groups = 3, group = 128, k = groups * group;
  oracle::Dice dice(4);
  const Expr q = astype(random_matrix(dice, {columns, groups, group}, codes), dtype);
  for (const oracle::Spread spread : oracle::spreads) {
    // Only the middle group is unusual, so a line changes its path half way.
    const auto draw = [&] {
      const Tensor all = random_matrix(dice, {columns, groups, 1}, dtype);
      eval(random_matrix(dice, {columns, 1, 1}, dtype, spread), {.out = slice(all, 1, {1, 2})});
      return all;
    };
    const Tensor scales = draw(), zero_points = draw();
    for (const Expr& grouped : {q * scales, (q - zero_points) * scales, q * scales + zero_points}) {
      const Expr weights = matrix_transpose(reshape(grouped, {columns, k}));
      const Tensor stored = eval(weights);
      for (const std::int64_t rows : {1, 20}) {
        const Tensor x = random_matrix(dice, {rows, k}, dtype);
        EXPECT_TRUE(same_bits(eval(astype(matmul(x, weights), float32)),
                              eval(astype(matmul(x, stored), float32))))
            << "spread " << static_cast<int>(spread) << '\n'
            << explain(matmul(x, weights));
      }
    }
  }
}

}  // namespace
}  // namespace fusewise::test
