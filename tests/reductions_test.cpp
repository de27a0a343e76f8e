// What each reduction means. Their schedules are in reduction_schedules_test.cpp.

#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "support/testing.hpp"

namespace fusewise::test {
namespace {

using testing::Each;
using testing::IsNan;
using Complex = std::complex<float>;

SUITE_ON_EACH_DEVICE(Reductions);

std::vector<std::int64_t> integers(const Expr& x) { return values<std::int64_t>(x); }

/// Uniform in `centre` ± 1.
template <class T>
std::vector<T> samples(std::size_t count, double centre) {
  std::mt19937_64 engine(count);
  std::vector<T> numbers(count);
  for (T& x : numbers) x = static_cast<T>(centre - 1 + std::ldexp(engine() >> 11, -52));
  return numbers;
}

/// In two passes.
template <class T>
double reference_variance(const std::vector<T>& numbers) {
  long double centre = 0, squares = 0;
  for (const T x : numbers) centre += x - static_cast<long double>(numbers.back());
  centre = centre / numbers.size() + numbers.back();
  for (const T x : numbers) squares += (x - centre) * (x - centre);
  return static_cast<double>(squares / numbers.size());
}

TEST(ReductionTypes, FollowTheDtypeOfTheInput) {
  struct Row {
    DType input, total, average, spread, extreme;
  };
  for (const auto& [input, total, average, spread, extreme] : std::vector<Row>{
           {bool_, int64, float32, float32, bool_},
           {int4, int64, float32, float32, int8},
           {uint4, int64, float32, float32, int8},
           {int8, int64, float32, float32, int8},
           {uint8, uint64, float32, float32, uint8},
           {int32, int64, float32, float32, int32},
           {int64, int64, float64, float64, int64},
           {uint64, uint64, float64, float64, uint64},
           {float8_e4m3fn, float32, float32, float32, float32},
           {float16, float16, float16, float16, float16},
           {bfloat16, bfloat16, bfloat16, bfloat16, bfloat16},
           {float32, float32, float32, float32, float32},
           {float64, float64, float64, float64, float64},
       }) {
    SCOPED_TRACE(to_string(input));
    // An axis of one element, and one of none, take shortcuts.
    for (const std::int64_t length : {0, 1, 6}) {
      const Tensor x = empty({length}, input);
      EXPECT_THAT((std::array{sum(x).dtype(), prod(x).dtype()}), Each(total));
      EXPECT_EQ(mean(x).dtype(), average);
      EXPECT_THAT((std::array{var(x).dtype(), stddev(x).dtype()}), Each(spread));
      EXPECT_THAT((std::array{any(x).dtype(), all(x).dtype()}), Each(bool_));
      if (length == 0) continue;
      EXPECT_THAT((std::array{min(x).dtype(), max(x).dtype()}), Each(extreme));
      EXPECT_THAT((std::array{argmin(x).dtype(), argmax(x).dtype()}), Each(int64));
    }
  }
  EXPECT_EQ(mean(empty({6}, complex64)).dtype(), complex64);
  EXPECT_EQ(var(empty({6}, complex128)).dtype(), float64);
  EXPECT_EQ(sum(empty({6}, int8), {}, {.dtype = float16}).dtype(), float16);
}

TEST(ReductionTypes, DropOrKeepTheReducedAxes) {
  const Tensor x = empty({2, 3, 4});
  EXPECT_EQ(sum(x).shape(), Shape{});
  EXPECT_EQ(sum(x, {}).shape(), Shape{});
  EXPECT_EQ(sum(x, Axes{}).shape(), x.shape());
  EXPECT_EQ(prod(x, -2).shape(), Shape({2, 4}));
  EXPECT_EQ(argmax(x, {2, 0}).shape(), Shape{3});
  EXPECT_EQ(sum(x, {}, {.keepdims = true}).shape(), Shape({1, 1, 1}));
  EXPECT_EQ(var(x, {0, -1}, {.keepdims = true}).shape(), Shape({1, 3, 1}));
  for (const auto reduce : {mean, min, max, argmin, argmax, any, all, logsumexp}) {
    EXPECT_EQ(reduce(x, 0, {}).shape(), Shape({3, 4}));
    EXPECT_EQ(reduce(x, 1, {.keepdims = true}).shape(), Shape({2, 1, 4}));
    EXPECT_EQ(reduce(empty({}), {}, {.keepdims = true}).shape(), Shape{});
  }
}

TEST(ReductionErrors, NameTheCause) {
  const Tensor x = empty({3, 0}), z = empty({3}, complex64);
  EXPECT_ERROR(sum(x, 2), IndexError, "sum", "axis 2");
  EXPECT_ERROR(stddev(x, -3), IndexError, "std", "axis -3");
  EXPECT_ERROR(mean(x, {1, -1}), ValueError, "mean", "twice");
  EXPECT_ERROR(sum(x, 0, {.dtype = bool_}), TypeError, "sum", "bool");
  EXPECT_ERROR(prod(x, 0, {.dtype = int4}), TypeError, "prod", "int4");
  EXPECT_ERROR(sum(z, 0, {.dtype = float32}), TypeError, "complex64");
  for (const auto& row :
       {std::pair{"min", &min}, {"max", max}, {"argmin", argmin}, {"argmax", argmax}}) {
    EXPECT_ERROR(row.second(x, 1, {}), ValueError, row.first, "(3, 0)", "no elements");
    EXPECT_ERROR(row.second(z, 0, {}), TypeError, row.first, "complex64");
  }
}

TEST_P(Reductions, RunOverAnyAxes) {
  const Tensor x = counting({2, 3, 2});
  EXPECT_THAT(values(sum(x)), ElementsAre(66));
  EXPECT_THAT(values(sum(x, 0)), ElementsAre(6, 8, 10, 12, 14, 16));
  EXPECT_THAT(values(sum(x, -2)), ElementsAre(6, 9, 24, 27));
  EXPECT_THAT(values(sum(x, {2, 0})), ElementsAre(14, 22, 30));
  EXPECT_THAT(values(prod(x, -1)), ElementsAre(0, 6, 20, 42, 72, 110));
  EXPECT_THAT(values(mean(x, {1, 2})), ElementsAre(2.5, 8.5));
  EXPECT_TRUE(same_bits(eval(sum(x, Axes{})), x));
}

TEST_P(Reductions, OfOneElementGiveIt) {
  const Tensor x = tensor<float>({-3}, Shape{});
  for (const Expr& y : {sum(x), prod(x), mean(x), min(x), max(x)})
    EXPECT_THAT(values(y), ElementsAre(-3));
  EXPECT_THAT(values(var(x)), ElementsAre(0));
  EXPECT_THAT(integers(argmax(counting({3, 1}), 1)), ElementsAre(0, 0, 0));
}

TEST_P(Reductions, OfNoElementsGiveTheIdentity) {
  const Tensor no_rows = counting({0, 10}), empty_rows = counting({3, 0});
  for (const Expr& y : {sum(no_rows, 1), max(no_rows, 1), argmin(no_rows, 1), var(no_rows, 1)})
    EXPECT_EQ(eval(y).shape(), Shape{0});
  EXPECT_TRUE(same_bits(eval(sum(empty_rows, 1)), tensor<float>({0, 0, 0})));
  EXPECT_EQ(eval(sum(empty_rows)).device(), device());
  EXPECT_THAT(values(prod(empty_rows, 1)), ElementsAre(1, 1, 1));
  EXPECT_THAT(values<bool>(any(empty_rows, 1)), ElementsAre(false, false, false));
  EXPECT_THAT(values<bool>(all(empty_rows, 1)), ElementsAre(true, true, true));
  for (const Expr& y : {mean(empty_rows), var(empty_rows), stddev(empty_rows)})
    EXPECT_THAT(values(y), ElementsAre(IsNan()));
}

TEST_P(Reductions, AddNeighboursFirst) {
  // 2^24 absorbs a 1, but not a 2, so the result tells which ones met first.
  const Tensor x = tensor<float>({0x1p24, 1, 1, 1, 0, 0x1p24, 0, 0, 1, 1}, Shape{2, 5});
  EXPECT_THAT(values(sum(x, 1)), ElementsAre(0x1p24 + 2, 0x1p24));
}

TEST_P(Reductions, TakeTheLongestAxisFirstAndOfEqualOnesTheLast) {
  // The ones survive only if the columns, in which the large values cancel, are summed first.
  const Tensor tall = tensor<float>({0x1p30, 1, -0x1p30, 1, 0, 0}, Shape{3, 2});
  EXPECT_THAT(values(sum(tall)), ElementsAre(2));
  EXPECT_THAT(values(sum(matrix_transpose(tall))), ElementsAre(2));
  const Tensor square = slice(tall, 0, {0, 2});
  EXPECT_THAT(values(sum(square)), ElementsAre(0));
  EXPECT_THAT(values(sum(matrix_transpose(square))), ElementsAre(2));
}

TEST_P(Reductions, SumWithinTheDocumentedBound) {
  // With a large mean, the error of a running sum would grow with the count.
  const std::vector<float> numbers = samples<float>((1 << 20) - 3, 1000.3);
  const double exact = std::accumulate(numbers.begin(), numbers.end(), 0.0);
  const double bound = 20 * 0x1p-24 * exact, count = numbers.size();
  const Tensor x = tensor(numbers);
  EXPECT_NEAR(values(sum(x))[0], exact, bound);
  EXPECT_NEAR(values(mean(x))[0], exact / count, (bound + 0x1p-24 * exact) / count);
  EXPECT_EQ(values<double>(sum(x, {}, {.dtype = float64}))[0], exact);
}

TEST_P(Reductions, SumSixteenBitFloatsInFloat32) {
  const Tensor x = eval(ones({4099}, {bfloat16, device()}));
  EXPECT_THAT(values(sum(x)), ElementsAre(4096));
  EXPECT_THAT(values(sum(x) - 4096), ElementsAre(3));
  const Tensor large = eval(full({4}, 60000, {float16, device()}));
  EXPECT_THAT(values(mean(large)), ElementsAre(60000));
}

TEST_P(Reductions, SumIntegersInSixtyFourBitsUnlessToldOtherwise) {
  const Tensor bytes = tensor<std::int8_t>({100, 100, 100});
  EXPECT_THAT(integers(sum(bytes)), ElementsAre(300));
  EXPECT_THAT(integers(prod(bytes)), ElementsAre(1'000'000));
  EXPECT_THAT(integers(sum(bytes, {}, {.dtype = int8})), ElementsAre(44));
  EXPECT_THAT(integers(sum(tensor<std::int64_t>({INT64_MAX, 1, 1}))), ElementsAre(INT64_MIN + 1));
  EXPECT_THAT(integers(sum(tensor<bool>({true, false, true}))), ElementsAre(2));
  EXPECT_THAT(integers(sum(tensor<float>({1.9, 1.9, 1.9}), {}, {.dtype = int32})), ElementsAre(3));
}

TEST_P(Reductions, TakeComplexNumbers) {
  const Tensor z = tensor<Complex>({{1, 2}, {3, -1}, {2, 5}});
  EXPECT_THAT(values<Complex>(mean(z)), ElementsAre(Complex(2, 2)));
  EXPECT_THAT(values<Complex>(prod(z)), ElementsAre(Complex(-15, 35)));
  EXPECT_THAT(values(var(z, {}, {.correction = 1})), ElementsAre(10));
}

TEST_P(Reductions, KeepTheSignOfZero) {
  // An odd length, so that any padding takes part.
  constexpr std::int64_t length = 67;
  std::vector<float> numbers(4 * length, -0.0F);
  numbers[2 * length - 1] = 0;
  std::fill(numbers.begin() + 2 * length + 1, numbers.end(), 0);
  const Tensor x = tensor(numbers, Shape{4, length});
  const std::vector<Tensor> results = eval({sum(x, 1), min(x, 1), max(x, 1), argmin(x, 1)});
  EXPECT_TRUE(same_bits(results[0], tensor<float>({-0.0, 0, 0, 0})));
  EXPECT_TRUE(same_bits(results[1], tensor<float>({-0.0, -0.0, -0.0, 0})));
  EXPECT_TRUE(same_bits(results[2], tensor<float>({-0.0, 0, 0, 0})));
  EXPECT_THAT(integers(results[3]), Each(0));
}

TEST_P(Reductions, FindANanAtEveryPosition) {
  for (const std::int64_t length : {7, 67}) {
    // Row i has NaNs from position i on, or only there.
    std::vector<float> numbers(length * length, inf);
    for (std::int64_t i = 0; i < length; ++i)
      std::fill_n(&numbers[i * length + i], i % 2 == 0 ? length - i : 1, i % 3 == 0 ? -nan : nan);
    const Tensor x = tensor(numbers, Shape{length, length});
    const std::vector<Tensor> y = eval({min(x, 1), max(-x, 1), argmin(x, 1), argmax(x, 1)});
    const Tensor canonical = tensor(std::vector(length, std::bit_cast<float>(0x7fffffff)));
    EXPECT_TRUE(same_bits(y[0], canonical));
    EXPECT_TRUE(same_bits(y[1], canonical));
    EXPECT_TRUE(same_bits(y[2], counting({length}, int64)));
    EXPECT_TRUE(same_bits(y[3], counting({length}, int64)));
  }
}

TEST_P(Reductions, FindTheFirstOfEqualExtremes) {
  const Tensor x =
      tensor<float>({1, 7, 7, 1, -inf, -inf, -inf, -inf, -0.0, 0, -1, -1}, Shape{3, 4});
  EXPECT_THAT(integers(argmax(x, 1)), ElementsAre(1, 0, 0));
  EXPECT_THAT(integers(argmin(x, 1)), ElementsAre(0, 0, 2));

  // The first in row-major order is not the first along the longest axis.
  const Tensor ties = tensor<std::int32_t>({0, 0, 0, 9, 9, 0}, Shape{3, 2});
  EXPECT_THAT(integers(argmax(ties)), ElementsAre(3));
  EXPECT_THAT(integers(argmax(matrix_transpose(ties))), ElementsAre(2));

  std::vector<double> far_apart(300'001, 1);
  far_apart[170'003] = far_apart[170'004] = far_apart.back() = 1 + 0x1p-52;
  EXPECT_THAT(integers(argmax(tensor(far_apart))), ElementsAre(170'003));
}

TEST_P(Reductions, OrderEveryBitOfSixtyFourBitIntegers) {
  const auto extremes = [](const Tensor& x) {
    return eval({min(x), max(x), argmin(x), argmax(x)});
  };
  const std::vector<Tensor> low =
      extremes(tensor<std::int64_t>({INT64_MIN + 1, INT64_MIN, INT64_MIN + 2}));
  EXPECT_THAT(integers(stack({low[0], low[1], low[2], low[3]})),
              ElementsAre(INT64_MIN, INT64_MIN + 2, 1, 2));
  const std::vector<Tensor> high = extremes(tensor<std::uint64_t>({UINT64_MAX - 1, UINT64_MAX, 5}));
  EXPECT_THAT(values<std::uint64_t>(stack({high[0], high[1]})), ElementsAre(5, UINT64_MAX));
  EXPECT_THAT(integers(stack({high[2], high[3]})), ElementsAre(2, 1));
}

TEST_P(Reductions, AnyAndAllTakeNanAsTrue) {
  const Tensor x = tensor<float>({0, -0.0, 0, 0, 0, nan, nan, 1e-45, -inf}, Shape{3, 3});
  const std::vector<Tensor> y = eval({any(x, 1), all(x, 1)});
  EXPECT_THAT(values<bool>(y[0]), ElementsAre(false, true, true));
  EXPECT_THAT(values<bool>(y[1]), ElementsAre(false, false, true));
}

TEST_P(Reductions, VarianceDividesByTheCountLessTheCorrection) {
  const Tensor x = tensor<float>({2, 4, 4, 4, 5, 5, 7, 9});
  EXPECT_THAT(values(var(x)), ElementsAre(4));
  EXPECT_THAT(values(stddev(x)), ElementsAre(2));
  EXPECT_THAT(values(var(x, 0, {.correction = 7.5})), ElementsAre(64));
  for (const double correction : {8, 9})
    EXPECT_THAT(values(var(x, 0, {.correction = correction})), ElementsAre(IsNan()));
}

TEST_P(Reductions, VarianceIsStableBesideALargeMean) {
  const std::vector<float> singles = samples<float>(10'001, 1e6);
  EXPECT_NEAR(values(var(tensor(singles)))[0] / reference_variance(singles), 1, 0x1p-23);
  std::vector<double> doubles = samples<double>(10'001, 1e9);
  EXPECT_NEAR(values<double>(var(tensor(doubles)))[0] / reference_variance(doubles), 1, 2e-14);
  doubles[0] = 0.1;  // A poor sample of the data.
  EXPECT_NEAR(values<double>(var(tensor(doubles)))[0] / reference_variance(doubles), 1, 2e-14);
}

TEST_P(Reductions, DeviationIsFiniteWhereItsSquareIsNot) {
  const Tensor x = tensor<float>({3e38, -3e38, 0.1, 0.1, 1, nan}, Shape{3, 2});
  EXPECT_THAT(values(stddev(x, 1)), ElementsAre(3e38F, 0, IsNan()));
}

TEST_P(Reductions, VarianceOfDataWithAnInfinityIsNanWhereverItStands) {
  const Tensor x = tensor<float>({inf, 1, 1, inf}, Shape{2, 2});
  EXPECT_THAT(values(var(x, 1)), Each(IsNan()));
}

TEST_P(Reductions, ReadFillsJoinsAndProducts) {
  EXPECT_THAT(integers(sum(arange(1001, {.device = device()}))), ElementsAre(500'500));
  const Tensor x = counting({2, 3});
  EXPECT_THAT(values(sum(concat({x, x * 10}, 1), 1)), ElementsAre(33, 132));
  EXPECT_THAT(values(sum(concat({x, x * 10}, 0), 1)), ElementsAre(3, 12, 30, 120));
  EXPECT_THAT(values(max(matmul(x, matrix_transpose(x)), 1)), ElementsAre(14, 50));
  EXPECT_THAT(values(matmul(sum(x, 0, {.keepdims = true}), matrix_transpose(x))),
              ElementsAre(19, 64));
}

TEST_P(Reductions, WriteOverTheirOwnInput) {
  const Tensor x = counting({3, 3});
  eval(sum(x, 0), {.out = select(x, 1, 2)});
  EXPECT_THAT(values(x), ElementsAre(0, 1, 9, 3, 4, 12, 6, 7, 15));
  eval(max(x), {.out = x});
  EXPECT_THAT(values(x), Each(15));
}

TEST_P(Reductions, RunPreparedWithoutCompilingOrAllocating) {
  constexpr std::int64_t length = 1 << 20;  // Long enough to be shared, through a workspace.
  const Tensor x = eval(ones({length}, {float32, device()})), total = counting({});
  const Plan plan =
      prepare([](const Expr& a, const Expr& scale) { return sum(a * scale); }, x, 1.0);
  const std::int64_t misses = cache_stats().misses;
  {
    const MemoryLimit nothing_more(device(), 0);
    plan.run({x, 2.0}, {.out = total});
    plan.run({x, 3.0}, {.out = total});
  }
  EXPECT_EQ(cache_stats().misses, misses);
  EXPECT_THAT(values(total), ElementsAre(3 * length));
}

SUITE_ON_EACH_DEVICE(HugeReductions);

TEST_P(HugeReductions, CountPastTwoToThe32AlongOneAxis) {
  constexpr std::int64_t length = (std::int64_t{1} << 32) + 77;
  const Expr index = arange(length, {.device = device()});
  const Tensor three = broadcast_to(tensor<std::int64_t>({3}), {length});
  const std::vector<Tensor> y = eval({sum(three), max(index)});
  EXPECT_THAT(integers(y[0]), ElementsAre(3 * length));
  EXPECT_THAT(integers(y[1]), ElementsAre(length - 1));
}

TEST_P(HugeReductions, FindAPositionPastTwoToThe32) {
  constexpr std::int64_t side = 65539;
  const Tensor indices = counting({side}, int32);
  EXPECT_THAT(integers(argmax(expand_dims(indices, 1) + minimum(indices, 5))),
              ElementsAre((side - 1) * side + 5));
}

}  // namespace
}  // namespace fusewise::test
