// The bits of a product: the documented order of summation, and what they do not depend on.

#include "support/product_trials.hpp"

namespace fusewise::test {
namespace {

using oracle::multiply_in_order;
using oracle::Spread;

const EvalOptions portable{.precision = Precision::portable};

SUITE_OF_PRODUCT_TRIALS(ProductOrder,
                        {float32, float64, int8, float16, bfloat16, float8_e4m3fn, float8_e5m2}, 8,
                        1);

TEST_P(ProductOrder, HoldsForEveryKindOfValue) {
  const std::int64_t rows = extent(40), columns = extent(70);
  const DType other = dtype() == float8_e5m2 && seed() % 2 == 0 ? float8_e4m3fn : dtype();
  const std::int64_t first_k = dice_.between(1, 150);
  const oracle::Dice layouts = dice_;
  for (const Spread spread : oracle::spreads) {
    const std::int64_t k = first_k + dice_.pick({0, 0, 128, 512});
    const Tensor a = draw({rows, k}, dtype(), spread), b = draw({k, columns}, other, spread);
    oracle::Dice same = layouts;
    const Tensor left = upload_at_random(same, a, device());
    const Expr product = unrounded(matmul(left, upload_at_random(same, b, device())));
    EXPECT_TRUE(same_bits(eval(product, portable), multiply_in_order(a, b)))
        << "spread " << static_cast<int>(spread) << '\n'
        << explain(product, portable);
  }
}

TEST_P(ProductOrder, HoldsPastAChunk) {
  const std::int64_t k = dice_.between(4097, 13'000);
  const Tensor a = draw({extent(20), k}), b = draw({k, extent(24)});
  const Tensor left = upload(a);
  const Expr product = unrounded(matmul(left, upload(b)));
  EXPECT_TRUE(same_bits(eval(product, portable), multiply_in_order(a, b)))
      << explain(product, portable);
}

SUITE_OF_PRODUCT_TRIALS(LongProductOrder, {float32, bfloat16}, 3, 1);

TEST_P(LongProductOrder, HoldsWhereKIsCutIntoParts) {
  const std::int64_t k = std::array{3 * 65'536 + 300, 65'537, 2 * 65'536}[seed()];
  const Tensor a = draw({2, k}), b = draw({k, 3});
  const Expr product = unrounded(matmul(a.to(device()), b.to(device())));
  EXPECT_TRUE(same_bits(eval(product, portable), multiply_in_order(a, b)));
}

SUITE_OF_PRODUCT_TRIALS(ComplexProductOrder, {complex64, complex128}, 4, 1);

TEST_P(ComplexProductOrder, IsThatOfFourRealProducts) {
  const std::int64_t k = dice_.between(200, 600);
  const Tensor a = draw({extent(30), k}), b = draw({k, extent(40)});
  const Tensor left = upload(a);
  EXPECT_TRUE(same_bits(eval(matmul(left, upload(b))), multiply_in_order(a, b)));
}

SUITE_OF_PRODUCT_TRIALS(ProductInvariance, {float32, bfloat16, float16, float8_e4m3fn}, 6, 1);

TEST_P(ProductInvariance, LeavesASumToItsOwnRowAndColumn) {
  const bool is_long = seed() % 2 == 0;
  const std::int64_t k = is_long ? dice_.between(4100, 5000) : dice_.between(1, 700);
  const std::int64_t rows = is_long ? 70 : 300, columns = is_long ? 90 : 600;
  const Spread spread = seed() % 3 == 2 ? Spread::tiny : Spread::moderate;
  const Tensor a = draw({rows, k}, dtype(), spread), b = draw({k, columns}, dtype(), spread);
  const Tensor whole = eval(unrounded(matmul(a.to(device()), b.to(device())))).to(cpu());

  const auto some_of = [&](std::int64_t all) {
    const std::int64_t count = extent(all), first = dice_.between(0, all - count);
    return Slice{first, first + count};
  };
  for (int trial = 0; trial < 4; ++trial) {
    const Slice down = some_of(rows), across = some_of(columns);
    const Tensor left = upload(slice(a, 0, down));
    const Expr sums = unrounded(matmul(left, upload(slice(b, 1, across))));
    const auto finish = [&](const Expr& x) {
      return trial == 1 ? tanh(x) * 3 : trial == 2 ? matrix_transpose(x) : x;
    };
    EXPECT_TRUE(
        same_bits(eval(finish(sums)), eval(finish(slice(slice(whole, 0, down), 1, across)))))
        << explain(finish(sums));
  }
}

SUITE_ON_EACH_DEVICE(ProductBatches);

TEST_P(ProductBatches, LeaveTheFirstRowAsItIsAlone) {
  oracle::Dice dice(1);
  const Tensor a = random_matrix(dice, {64, 512}, bfloat16).to(device());
  const Tensor b = random_matrix(dice, {512, 256}, bfloat16).to(device());
  const auto first_row = [&](std::int64_t rows) {
    return slice(eval(astype(matmul(slice(a, 0, {0, rows}), b), float32)).to(cpu()), 0, {0, 1});
  };
  for (const std::int64_t rows : {2, 8, 64}) EXPECT_TRUE(same_bits(first_row(rows), first_row(1)));
}

TEST_P(ProductBatches, LeaveARowOfALargeProductWithManyChunksAsItIsAlone) {
  const std::int64_t rows = device() == cpu() ? 45 : 1845, columns = rows * 4224 / 1845;
  const Tensor a =
      eval(random::normal({rows, 6144}, {.seed = 1, .dtype = bfloat16, .device = device()}));
  const Tensor b =
      eval(random::normal({columns, 6144}, {.seed = 2, .dtype = bfloat16, .device = device()}));
  const Tensor all = eval(matmul(a, matrix_transpose(b)));
  for (const std::int64_t first : {std::int64_t{0}, rows / 2, rows - 9}) {
    const Slice some{first, first + 9};
    EXPECT_TRUE(
        same_bits(eval(matmul(slice(a, 0, some), matrix_transpose(b))), slice(all, 0, some)));
  }
}

TEST_P(ProductBatches, EachHaveTheBitsOfTheirOwnProduct) {
  oracle::Dice dice(2);
  const Tensor a = random_matrix(dice, {3, 1, 13, 300}, float32);
  const Tensor b = random_matrix(dice, {5, 300, 21}, float32);
  const Tensor all = eval(matmul(a.to(device()), b.to(device()))).to(cpu());
  for (std::int64_t i = 0; i < 15; ++i) {
    EXPECT_TRUE(
        same_bits(select(select(all, 0, i / 5), 0, i % 5),
                  multiply_in_order(select(select(a, 0, i / 5), 0, 0), select(b, 0, i % 5))));
  }
}

SUITE_ON_EACH_DEVICE(ProductExtremes);

TEST_P(ProductExtremes, KeepASubnormalBfloat16ThatFollowsOrdinaryOnes) {
  // In one block the last term is subnormal, and in another only the sum is.
  for (const auto& [x, y] : {std::pair(0x1p-130, 0x1p20), std::pair(0x1p-65, 0x1p-65)}) {
    const Tensor a = eval(zeros({40, 1200}, {bfloat16})), b = eval(ones({1200, 40}, {bfloat16}));
    a.set_item({39, 600}, x);
    b.set_item({600, 39}, y);
    const Tensor sums = eval(astype(matmul(a.to(device()), b.to(device())), float32));
    EXPECT_EQ(sums.to_vector<float>().back(), x * y);
  }
}

TEST_P(ProductExtremes, FillAStepPastAnInt32) {
  // Sixteen products of nearly 4 and an accumulator of nearly 2, in units of 2^-25.
  const Tensor a = eval(full({40, 32}, 2 - 0x1p-10, {float16})), b = eval(matrix_transpose(a) * 1);
  eval(0x1.fp-5, {.out = slice(a, 1, {0, 16})});
  for (const Tensor& left : {a, eval(-a)}) {
    const Expr product = astype(matmul(left.to(device()), b.to(device())), float32);
    EXPECT_TRUE(same_bits(eval(product, portable), multiply_in_order(left, b)));
  }
}

SUITE_OF_PRODUCT_TRIALS(ScaledMatmul, {float8_e4m3fn, int8}, 8, 2);

TEST_P(ScaledMatmul, ScalesEachBlockOfK) {
  const std::int64_t rows = seed() == 0 ? 150 : extent(150);
  const std::int64_t columns = seed() == 0 ? 140 : extent(200), k = dice_.between(129, 420);
  const auto blocks = [](std::int64_t length) { return (length + 127) / 128; };
  const Tensor a = draw({rows, k}), b = draw({k, columns});
  const Tensor a_scales = draw({seed() % 4 >= 2 ? blocks(rows) : rows, blocks(k)}, float32);
  const Tensor b_scales = draw({blocks(k), seed() % 2 == 0 ? blocks(columns) : columns}, float32);
  const std::vector on_device{upload(a), upload(b), upload(a_scales), upload(b_scales)};
  const Expr product = scaled_matmul(on_device[0], on_device[1], on_device[2], on_device[3]);
  const Tensor expected = multiply_in_order(a, b, a_scales, b_scales);
  EXPECT_TRUE(same_bits(eval(product, portable), expected)) << explain(product, portable);
  if (device() != cpu()) return;
  EXPECT_TRUE(same_bits(eval(matrix_transpose(product), portable), matrix_transpose(expected)));
}

TEST_P(ScaledMatmul, TakesAFewRowsThroughLongLinesOfWeights) {
  constexpr std::array<std::int64_t, 4> lengths{127, 576, 4096 + 256, 8192 + 131};
  const std::int64_t rows = dice_.between(1, 8), columns = dice_.between(20, 70);
  const std::int64_t k = lengths.at(seed() % 4), blocks = (k + 127) / 128;
  const DType narrow = seed() % 3 == 0 ? uint4 : int4;
  const Tensor a = draw({rows, k}), a_scales = draw({rows, blocks}, float32);
  const Tensor b_scales = draw({blocks, columns}, float32);
  for (const DType stored : {dtype(), dtype() == int8 ? narrow : float8_e5m2}) {
    const Tensor weights = draw({columns, k + k % 2}, stored);
    const auto as_factor = [&](const Tensor& all) {
      return slice(matrix_transpose(all), 0, {0, k});
    };
    const Expr product = scaled_matmul(upload(a), as_factor(weights.to(device())), upload(a_scales),
                                       upload(b_scales));
    const Tensor b = eval(astype(as_factor(weights), stored == narrow ? int8 : stored));
    const Tensor expected = multiply_in_order(a, b, a_scales, b_scales);
    EXPECT_TRUE(same_bits(eval(product, portable), expected)) << explain(product, portable);
    if (dtype() != int8) continue;
    EXPECT_TRUE(same_bits(eval(matmul(upload(a), as_factor(weights.to(device())))),
                          multiply_in_order(a, b)));
  }
}

TEST_P(ScaledMatmul, OfExactDataIsTheProductOfTheScaledMatrices) {
  const std::int64_t rows = extent(100), columns = extent(100), k = 384;
  const auto small = [&](const Shape& shape, DType type) {
    return eval(astype(remainder(draw(shape, int8), 5) - 2, type));
  };
  const Tensor a = small({rows, k}, dtype()), b = small({columns, k}, dtype());
  const Tensor a_scales = small({rows, 3}, bfloat16), b_scales = small({columns, 3}, float32);
  const auto scaled = [&](const Tensor& x, const Tensor& scales) {
    const Expr groups = astype(reshape(x, {-1, 3, 128}), float32);
    return eval(reshape(groups * expand_dims(scales, -1), x.shape()));
  };
  const Expr product =
      scaled_matmul(a.to(device()), matrix_transpose(b.to(device())), a_scales.to(device()),
                    matrix_transpose(b_scales.to(device())));
  const Tensor expected =
      multiply_in_order(scaled(a, a_scales), matrix_transpose(scaled(b, b_scales)));
  EXPECT_TRUE(same_bits(eval(product + 1), eval(expected + 1)));
}

TEST(ScaledMatmulErrors, NameTheCause) {
  const Expr a = ones({4, 256}, {int8}), b = ones({256, 6}, {int8});
  const Expr a_scales = ones({4, 2}), b_scales = ones({2, 6});
  EXPECT_ERROR(scaled_matmul(a, b, ones({4, 4}), b_scales), ValueError, "a_scales", "(4, 2)");
  EXPECT_ERROR(scaled_matmul(a, b, a_scales, ones({6, 2})), ValueError, "b_scales", "(2, 6)");
  EXPECT_ERROR(scaled_matmul(a, b, astype(a_scales, int32), b_scales), TypeError, "floats",
               "int32");
  EXPECT_ERROR(scaled_matmul(astype(a, bfloat16), b, a_scales, b_scales), TypeError, "bfloat16");
  EXPECT_ERROR(scaled_matmul(select(a, 0, 0), b, a_scales, b_scales), ValueError, "matrices");
  EXPECT_ERROR(scaled_matmul(a, a, a_scales, b_scales), ValueError, "256 columns", "4 rows");
}

}  // namespace
}  // namespace fusewise::test
