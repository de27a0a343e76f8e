// Division by a divisor that many elements share, against the host's own division.

#include <cmath>
#include <random>

#include "reference/accuracy.hpp"
#include "support/testing.hpp"

namespace fusewise::test {
namespace {

SUITE_ON_EACH_DEVICE(SharedDivisors);

/// All 8-bit numbers. Otherwise the neighbours of each power of two, and numbers of every length.
template <class T>
std::vector<T> hard_integers() {
  std::vector<T> numbers;
  for (int small = -128; small < 128; ++small) numbers.push_back(static_cast<T>(small));
  if (sizeof(T) == 1) return numbers;
  std::mt19937_64 random(1);
  for (unsigned bit = 0; bit < 8 * sizeof(T); ++bit) {
    const std::uint64_t power = std::uint64_t{1} << bit;
    for (const std::uint64_t number :
         {power - 1, power, power + 1, power + random() % power, power + random() % power}) {
      numbers.insert(numbers.end(), {static_cast<T>(number), static_cast<T>(-number)});
    }
  }
  return numbers;
}

/// A wrong multiplier shows first at the multiples that are furthest from zero.
template <class T>
std::vector<T> dividends_for(T divisor) {
  std::vector<T> dividends = hard_integers<T>();
  for (const __int128_t end :
       {__int128_t{std::numeric_limits<T>::min()}, __int128_t{std::numeric_limits<T>::max()}}) {
    const __int128_t multiple = divisor == 0 ? end : end / divisor * divisor;
    for (const int step : {-1, 0, 1}) dividends.push_back(static_cast<T>(multiple + step));
  }
  return dividends;
}

template <class T>
void check_every_divisor(Device device) {
  for (const T divisor : hard_integers<T>()) {
    const std::vector<T> dividends = dividends_for(divisor);
    std::vector<T> quotients, remainders, rests;
    for (const T dividend : dividends) {
      const __int128_t x = +dividend, d = +divisor, rest = d == 0 ? 0 : x % d;
      const int below = rest != 0 && (rest < 0) != (d < 0) ? 1 : 0;
      quotients.push_back(static_cast<T>(d == 0 ? 0 : x / d - below));
      remainders.push_back(static_cast<T>(rest + below * d));
      rests.push_back(static_cast<T>(rest));
    }
    const Tensor x = from_vector(dividends, {}, device);
    const std::vector<Tensor> got =
        eval({floor_divide(x, divisor), remainder(x, divisor), fmod(x, divisor)});
    ASSERT_EQ(got[0].to_vector<T>(), quotients) << x.dtype() << " by " << +divisor;
    ASSERT_EQ(got[1].to_vector<T>(), remainders) << x.dtype() << " by " << +divisor;
    ASSERT_EQ(got[2].to_vector<T>(), rests) << x.dtype() << " by " << +divisor;
  }
}

TEST_P(SharedDivisors, SignedIntegersDivideExactly) {
  check_every_divisor<std::int8_t>(device());
  check_every_divisor<std::int16_t>(device());
  check_every_divisor<std::int32_t>(device());
  check_every_divisor<std::int64_t>(device());
}

TEST_P(SharedDivisors, UnsignedIntegersDivideExactly) {
  check_every_divisor<std::uint8_t>(device());
  check_every_divisor<std::uint16_t>(device());
  check_every_divisor<std::uint32_t>(device());
  check_every_divisor<std::uint64_t>(device());
}

TEST_P(SharedDivisors, AFormulaOfScalarsIsADivisorToo) {
  const Expr y = floor_divide(tensor<int>({-15, -14, 13, 14}), Expr(3) + 4);
  EXPECT_THAT(values<int>(y), ElementsAre(-3, -2, 1, 2));
  EXPECT_THAT(explain(y).kernels[0].formula, HasSubstr("floor_divide_by_scalar"));
}

TEST_P(SharedDivisors, ARemainderSharesTheQuotientOnlyOfItsOwnDivisor) {
  const Tensor x = tensor<int>({-15, 20});
  const Expr same = floor_divide(x, 7) * 100 + remainder(x, 7);
  const std::string formula = explain(same).kernels[0].formula;
  EXPECT_EQ(formula.find("floor_divide"), formula.rfind("floor_divide"));
  EXPECT_THAT(values<int>(same), ElementsAre(-294, 206));
  EXPECT_THAT(values<int>(floor_divide(x, 7) * 100 + remainder(x, 4)), ElementsAre(-299, 200));
}

/// Each of some hard numbers over each other, and what the host's division gives.
template <class Float, class Bits>
std::pair<Tensor, Tensor> quotient_tables(Device device) {
  const reference::Operands special = reference::special_operands(dtype_of<Float>);
  const reference::Operands random = reference::random_operands(dtype_of<Float>, 600, 1);
  std::vector<Float> numbers(random.x.begin(), random.x.end());
  for (const double x : special.x) {
    const auto same = [&](Float known) {
      return std::bit_cast<Bits>(known) == std::bit_cast<Bits>(static_cast<Float>(x));
    };
    if (std::ranges::none_of(numbers, same)) numbers.push_back(static_cast<Float>(x));
  }
  const auto canonical_nan = std::bit_cast<Float>(std::numeric_limits<Bits>::max());
  std::vector<Float> quotients;
  for (const Float y : numbers) {
    for (const Float x : numbers) quotients.push_back(std::isnan(x / y) ? canonical_nan : x / y);
  }
  const auto count = std::ssize(numbers);
  const Tensor all = from_vector(numbers, Shape{count}, device);
  return {eval(all / reshape(all, {count, 1})), from_vector(quotients, Shape{count, count})};
}

TEST_P(SharedDivisors, FloatsRoundCorrectly) {
  for (const auto& [actual, expected] : {quotient_tables<float, std::int32_t>(device()),
                                         quotient_tables<double, std::int64_t>(device())}) {
    EXPECT_TRUE(same_bits(actual, expected));
  }
}

}  // namespace
}  // namespace fusewise::test
