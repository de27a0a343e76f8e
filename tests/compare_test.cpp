// Expected figures are worked out from docs/comparing.md, or by a loop on the host.

#include <cmath>
#include <random>
#include <sstream>

#include "support/testing.hpp"

namespace fusewise::test {
namespace {

constexpr CompareOptions exact{.rtol = 0, .atol = 0};

testing::Matcher<WorstError> is(double error, const Dims& index) {
  return testing::FieldsAre(testing::DoubleEq(error), testing::Eq(index));
}

SUITE_ON_EACH_DEVICE(Compare);

TEST_P(Compare, FindsEachWorstErrorInItsOwnPlace) {
  const Tensor expected = tensor<float>({1024, 1, 0.9375, 0.5, 7, 1024}, Shape{2, 3});
  const Tensor actual = tensor<float>({1026, 1, 0.4375, 0.875, 7, 1022}, Shape{2, 3});
  const Comparison report = compare(actual, expected, {.rtol = 0.01});
  EXPECT_FALSE(report);
  EXPECT_THAT(report,
              testing::FieldsAre(6, 4, 2, is(2, {0, 0}), is(0.75, {1, 0}), is(0x1p23, {0, 2})));
  EXPECT_EQ((std::ostringstream() << report).str(),
            "Of 6 elements: 4 different, 2 not close.\n"
            "Worst absolute error: 2 at (0, 0)\n"
            "Worst relative error: 0.75 at (1, 0)\n"
            "Worst ulp error: 8.39e+06 at (0, 2)");
  EXPECT_EQ(to_string(compare(actual, actual)), "Of 6 elements: 0 different, 0 not close.");
}

TEST_P(Compare, AgreesWithALoopOverLargeTransposedOperands) {
  const std::int64_t rows = 301, columns = 517;
  std::mt19937 engine(1);
  std::normal_distribution<double> normal;
  std::vector<float> actual(rows * columns);
  std::vector<double> expected(actual.size());
  Comparison truth;
  for (std::int64_t i = 0; i < rows * columns; ++i) {
    const double b = expected[i % columns * rows + i / columns] = normal(engine);
    const double a = actual[i] = static_cast<float>(b * (1 + 1e-5 * normal(engine)));
    const auto note = [&](WorstError& worst, double error) {
      if (error > worst.error) worst = {error, {i / columns, i % columns}};
    };
    truth.different += a != b;
    truth.not_close += std::abs(a - b) > 1e-8 + 1e-5 * std::abs(b);
    note(truth.absolute, std::abs(a - b));
    note(truth.relative, std::abs((a - b) / b));
    note(truth.ulps, std::ldexp(std::abs(a - b), 23 - std::ilogb(b)));
  }
  EXPECT_THAT(compare(tensor(actual, Shape{rows, columns}),
                      matrix_transpose(tensor(expected, Shape{columns, rows}))),
              testing::FieldsAre(rows * columns, truth.different, truth.not_close,
                                 is(truth.absolute.error, truth.absolute.index),
                                 is(truth.relative.error, truth.relative.index),
                                 is(truth.ulps.error, truth.ulps.index)));
}

TEST_P(Compare, TheToleranceIsInclusiveAndScalesWithTheExpectedValue) {
  const Tensor five = tensor<float>({5}), four = tensor<float>({4});
  EXPECT_TRUE(allclose(five, four, {.rtol = 0.125, .atol = 0.5}));
  EXPECT_FALSE(allclose(five, four, {.rtol = 0.125, .atol = 0.49}));
  EXPECT_TRUE(allclose(four, five, {.rtol = 0.21, .atol = 0}));
  EXPECT_FALSE(allclose(five, four, {.rtol = 0.21, .atol = 0}));
}

TEST_P(Compare, NoToleranceCoversAValueThatIsNotFinite) {
  for (const auto& [a, b] :
       {std::pair{inf, 1.0F}, {1, inf}, {inf, -inf}, {nan, 1}, {1, nan}, {nan, nan}}) {
    const Tensor actual = tensor<float>({inf, -0.0F, a}), expected = tensor<float>({inf, 0, b});
    const CompareOptions loose{.rtol = 1, .atol = inf};
    EXPECT_FALSE(allclose(actual, expected, loose));
    EXPECT_THAT(compare(actual, expected, loose),
                testing::FieldsAre(3, 1, 1, is(inf, {2}), is(inf, {2}), is(inf, {2})));
    EXPECT_EQ(allclose(actual, expected, {.equal_nan = true}), std::isnan(a) && std::isnan(b));
  }
  EXPECT_THAT(compare(tensor<float>({1, nan}), tensor<float>({1, nan}), {.equal_nan = true}),
              testing::FieldsAre(2, 0, 0, is(0, {0}), is(0, {0}), is(0, {0})));
}

TEST_P(Compare, UlpsAreThoseOfTheActualDType) {
  const Tensor one = tensor<double>({1}), zero = tensor<double>({0});
  struct Format {
    DType dtype;
    double epsilon, least;
  };
  for (const auto& [dtype, epsilon, least] : {Format{float8_e4m3fn, 0x1p-3, 0x1p-9},
                                              {float8_e5m2, 0x1p-2, 0x1p-16},
                                              {float16, 0x1p-10, 0x1p-24},
                                              {bfloat16, 0x1p-7, 0x1p-133},
                                              {float32, 0x1p-23, 0x1p-149},
                                              {float64, 0x1p-52, 0x1p-1074}}) {
    SCOPED_TRACE(dtype);
    EXPECT_EQ(compare(eval(astype(one + 2 * epsilon, dtype)), one).ulps.error, 2);
    const Comparison tiny = compare(eval(astype(zero + 3 * least, dtype)), zero);
    EXPECT_EQ(tiny.ulps.error, 3);
    EXPECT_EQ(tiny.relative.error, inf);
  }
}

TEST_P(Compare, IntegersNeitherWrapNorRound) {
  const Tensor top = tensor<std::int64_t>({INT64_MAX});
  EXPECT_THAT(compare(top - 3, top, exact),
              testing::FieldsAre(1, 1, 1, is(3, {0}), is(3 * 0x1p-63, {0}), is(3, {0})));
  EXPECT_EQ(compare(top, tensor<std::uint64_t>({1ULL << 63})).absolute.error, 1);
  EXPECT_EQ(compare(top, tensor<double>({0x1p63})).absolute.error, 1);
  EXPECT_EQ(compare(top, ~top).absolute.error, 0x1p64);
  EXPECT_EQ(compare(tensor<std::uint64_t>({UINT64_MAX}), UINT64_MAX - 2).absolute.error, 2);
  EXPECT_EQ(compare(tensor<std::uint8_t>({0}), tensor<std::uint8_t>({255})).absolute.error, 255);
  EXPECT_EQ(compare(eval(astype(tensor<int>({-8}), int4)), tensor<bool>({true})).ulps.error, 9);
}

TEST_P(Compare, ComplexDistancesAreModuli) {
  using Complex = std::complex<float>;
  const Tensor actual = tensor<Complex>({{1, 1}, {9, 12}});
  EXPECT_THAT(compare(actual, tensor<Complex>({{1, 1}, {6, 8}})),
              testing::FieldsAre(2, 1, 1, is(5, {1}), is(0.5, {1}), is(5 * 0x1p20, {1})));
  EXPECT_THAT(compare(tensor<int>({1, 4}), actual).absolute, is(13, {1}));
  EXPECT_THAT(compare(tensor<Complex>({{1, 1}, {9, nan}}), actual).absolute, is(inf, {1}));
}

TEST_P(Compare, ExpressionsAndScalarsAreRoundedAsIfStored) {
  const Tensor half = eval(astype(tensor<float>({0.1F, 0.1F}), float16));
  EXPECT_TRUE(allclose(half / 3, eval(half / 3), exact));
  EXPECT_TRUE(allclose(half, 0.1, exact));
  EXPECT_TRUE(allclose(0.1, half, exact));
  EXPECT_FALSE(allclose(half, tensor<double>({0.1}), exact));
  EXPECT_EQ(compare(tensor<std::int8_t>({1}), 1000.5).absolute.error, 999.5);
  EXPECT_THAT(compare(3, 2.5).absolute, is(0.5, {}));
}

TEST_P(Compare, BroadcastsAndTakesEmptyOperands) {
  const Comparison report = compare(counting({3, 1}), counting({4}));
  EXPECT_THAT(report, testing::FieldsAre(12, 9, 9, is(3, {0, 3}), is(inf, {1, 0}), testing::_));
  EXPECT_TRUE(allclose(counting({0, 1}), counting({4})));
  EXPECT_THAT(compare(counting({0, 1}), counting({4})),
              testing::FieldsAre(0, 0, 0, is(0, {}), is(0, {}), is(0, {})));
}

TEST_P(Compare, StoresNothingOfTheOperandsSize) {
  const Tensor x = counting({1 << 22});
  const MemoryLimit little(device(), 1 << 21);
  EXPECT_TRUE(allclose(x + 1, 1 + x));
  EXPECT_THAT(compare(2 * x, x).absolute, is((1 << 22) - 1, {(1 << 22) - 1}));
}

TEST_P(Compare, ErrorsNameTheFunction) {
  const Tensor x = counting({2});
  EXPECT_ERROR(allclose(x, counting({3})), ValueError, "allclose: ", "(2,)", "(3,)");
  EXPECT_ERROR(compare(x, x, {.rtol = -1}), ValueError, "compare: ", "rtol is -1");
  EXPECT_ERROR(compare(x, x, {.atol = nan}), ValueError, "compare: ", "atol is nan");
  if (device() != cpu()) {
    EXPECT_ERROR(compare(x, x.to(cpu())), ValueError, "compare: ", "cpu", "cuda");
  }
}

}  // namespace
}  // namespace fusewise::test
