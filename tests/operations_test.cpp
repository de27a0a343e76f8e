// Particular values of particular operations, most of which other libraries got wrong.

#include <cfloat>
#include <cmath>

#include "reference/accuracy.hpp"
#include "support/testing.hpp"

namespace fusewise::test {
namespace {

using testing::Each;
using testing::FloatEq;
using testing::IsNan;
using testing::Not;

SUITE_ON_EACH_DEVICE(Operations);

TEST_P(Operations, GiveLimitsAndNan) {
  EXPECT_THAT(values(exp(tensor<float>({nan, 200, -200}))), ElementsAre(IsNan(), inf, 0));
  EXPECT_THAT(values(log(tensor<float>({0, -1}))), ElementsAre(-inf, IsNan()));
  EXPECT_THAT(values(elu(tensor<float>({nan}))), ElementsAre(IsNan()));
  EXPECT_THAT(values(sin(tensor<float>({1e10}))), ElementsAre(FloatEq(-0.48750603F)));
  for (const auto form : {gelu, gelu_tanh}) {
    EXPECT_THAT(values(form(tensor<float>({inf, -inf, FLT_MAX}))), ElementsAre(inf, 0, FLT_MAX));
  }
  EXPECT_THAT(values(softplus(tensor<float>({100, -20}))),
              ElementsAre(100, FloatEq(2.0611537e-9F)));
  EXPECT_THAT(values(sigmoid(tensor<float>({-200, -80}))), ElementsAre(0, FloatEq(1.8048513e-35F)));
}

TEST_P(Operations, AreExactWhereAReaderExpectsIt) {
  for (const DType dtype : {float32, float64}) {
    const Expr n = astype(counting({11}), dtype);
    const std::vector<double> whole = values<double>(n);
    const Expr power_of_ten = astype(pow(10, counting({11}, int64)), dtype);
    EXPECT_EQ(values<double>(exp10(n)), values<double>(power_of_ten));
    EXPECT_EQ(values<double>(pow(10, n)), values<double>(power_of_ten));
    EXPECT_EQ(values<double>(log10(power_of_ten)), whole);
    EXPECT_EQ(values<double>(log2(exp2(n))), whole);
    EXPECT_EQ(values<double>(cbrt(n * n * n)), whole);
    EXPECT_EQ(values<double>(hypot(3 * n, 4 * n) / 5), whole);
    const Expr zero = 0 * n;
    for (const Expr& one : {exp(zero), cos(zero), cosh(zero), erfc(zero), 2 * sigmoid(zero),
                            tanh(n + 30), erf(n + 30), sigmoid(n + 40), hard_sigmoid(n + 3)}) {
      EXPECT_THAT(values<double>(one), Each(1));
    }
  }
}

TEST_P(Operations, MultiplyForASmallHostExponentAndGiveTheSameBits) {
  const Tensor x = eval((counting({999}) - 500) / 7);
  for (const int exponent : {1, 2, 3}) {
    const Tensor on_device = eval(0 * x + exponent);
    EXPECT_TRUE(same_bits(eval(pow(x, exponent)), eval(pow(x, on_device))));
    EXPECT_THAT(explain(pow(x, exponent)).kernels[0].formula, Not(HasSubstr("pow")));
    EXPECT_THAT(explain(pow(x, on_device)).kernels[0].formula, HasSubstr("pow"));
  }
  EXPECT_EQ(pow(counting({3}, int32), 2.0).dtype(), float32);
  EXPECT_EQ(pow(counting({3}, bool_), 2).dtype(), pow(counting({3}, bool_), 5).dtype());
}

TEST_P(Operations, OverflowFloat8ToNanUnlessTheySaturate) {
  const Tensor x = tensor<float>({464, 465, -1000});
  EXPECT_THAT(values(astype(x, float8_e4m3fn)), ElementsAre(448, IsNan(), IsNan()));
  EXPECT_THAT(values(astype(x, float8_e4m3fn, {.saturate = true})), ElementsAre(448, 448, -448));
}

TEST_P(Operations, NeverTrapInAnIntegerDivision) {
  constexpr std::int32_t least = std::numeric_limits<std::int32_t>::min();
  EXPECT_THAT(values<int>(floor_divide(tensor<int>({least}), tensor<int>({-1}))),
              ElementsAre(least));
  EXPECT_THAT(values<int>(tensor<int>({least}) % tensor<int>({-1})), ElementsAre(0));
  EXPECT_THAT(values<int>(floor_divide(tensor<std::int64_t>({5}), 0)), ElementsAre(0));
}

TEST_P(Operations, ShiftEverythingOutPastTheWidth) {
  const Tensor all_ones = tensor<std::uint8_t>({255}), counts = tensor<std::uint8_t>({8, 32});
  EXPECT_THAT(values<int>(all_ones << counts), ElementsAre(0, 0));
  EXPECT_THAT(values<int>(all_ones >> counts), ElementsAre(0, 0));
  EXPECT_THAT(values<int>(tensor<int>({-8}) >> tensor<int>({33, -1, 1})), ElementsAre(-1, -1, -4));
}

TEST_P(Operations, HaveOperators) {
  const Tensor x = tensor<int>({12, -7, 0});
  EXPECT_THAT(values<int>(x & 10), ElementsAre(8, 8, 0));
  EXPECT_THAT(values<int>(x | 10), ElementsAre(14, -5, 10));
  EXPECT_THAT(values<int>(x ^ 10), ElementsAre(6, -13, 10));
  EXPECT_THAT(values<int>(~+x), ElementsAre(-13, 6, -1));
  EXPECT_THAT(values<int>(x % 5), ElementsAre(2, 3, 0));
  EXPECT_THAT(values<bool>(!x), ElementsAre(false, false, true));
}

TEST_P(Operations, StepToTheNextValueOfTheirOwnDType) {
  const Tensor x = tensor<float>({1, -1, 0, 65504, nan}),
               toward = tensor<float>({2, 0, -1, inf, 1});
  EXPECT_THAT(values(nextafter(astype(x, float16), astype(toward, float16))),
              ElementsAre(1 + 0x1p-10F, 0x1p-11F - 1, -0x1p-24F, inf, IsNan()));
  const Expr unrounded = astype(tensor<float>({1}), bfloat16) + 0x1p-12;
  EXPECT_THAT(values(nextafter(unrounded, 0)), ElementsAre(1 - 0x1p-8F));
  for (const DType dtype : {float32, float64}) {
    const reference::Operands pairs = reference::special_operands(dtype);
    const Expr got = nextafter(astype(tensor(pairs.x), dtype), astype(tensor(pairs.y), dtype));
    std::vector<double> wanted;
    for (std::size_t i = 0; i < pairs.x.size(); ++i) {
      const double a = pairs.x[i], b = pairs.y[i];
      wanted.push_back(dtype == float32 ? std::nextafterf(a, b) : std::nextafter(a, b));
    }
    EXPECT_TRUE(same_bits(eval(got), eval(astype(+from_vector(wanted), dtype))));
  }
}

TEST_P(Operations, WriteInterleavedHalvesOfBytesFromManyThreads) {
  constexpr std::int64_t count = 3'000'001;
  const Tensor index = counting({count}, int32);
  const Tensor packed = eval(astype(0 * index + 5, uint4));
  const auto every_third = [](const auto& x, int start) { return slice(x, 0, {start, {}, 3}); };
  eval({every_third(index, 0), every_third(index, 1)},
       {.out = {every_third(packed, 0), every_third(packed, 1)}});
  EXPECT_TRUE(same_bits(packed, eval(astype(where(index % 3 == 2, 5, index), uint4))));
}

}  // namespace
}  // namespace fusewise::test
