// The exponents that `pow` multiplies out, and those that magnify its logarithm's error most.

#include <cmath>
#include <random>

#include "reference/accuracy.hpp"
#include "support/testing.hpp"

namespace fusewise::test {
namespace {

using testing::Not;

SUITE_ON_EACH_DEVICE(Powers);

/// Special and random bases, and those whose power is about to overflow or underflow.
std::vector<double> bases_for(DType dtype, double exponent) {
  std::vector<double> bases = reference::special_operands(dtype).x;
  bases.erase(std::ranges::unique(bases).begin(), bases.end());
  bases.insert(bases.end(), {0.0, -0.0});
  const std::vector<double> random = reference::random_operands(dtype, 300, 1).x;
  bases.insert(bases.end(), random.begin(), random.end());
  const int top = dtype == float32 ? 128 : 1024;
  for (int step = -60; step <= 60 && exponent != 0; ++step) {
    for (const double binade :
         {top + step * (dtype == float32 ? 1e-7 : 1e-13), 2 - top + step * 0.07})
      bases.push_back(std::exp2(binade / exponent));
  }
  return values<double>(astype(from_vector(bases), dtype));
}

double worst_ulps(const reference::Operands& operands, DType dtype, Device device) {
  return worst_error(reference::operation_named("pow"), operands, {dtype, device}).ulps;
}

TEST_P(Powers, ASmallExponentIsWithinTheBoundAndTheSameAsALiteral) {
  for (const DType dtype : {float32, float64}) {
    for (int halves = -17; halves <= 17; ++halves) {
      const double exponent = halves / 2.0;
      SCOPED_TRACE(testing::Message() << dtype << " to the power " << exponent);
      const std::vector<double> bases = bases_for(dtype, exponent);
      const std::vector<double> exponents(bases.size(), exponent);
      EXPECT_LE(worst_ulps({bases, exponents}, dtype, device()), 2);

      const Tensor x = eval(astype(tensor(bases), dtype));
      const Tensor y = eval(astype(tensor(exponents), dtype));
      EXPECT_TRUE(same_bits(eval(pow(x, exponent)), eval(pow(x, y))));
      if (exponent > -8 && exponent <= 8) {
        EXPECT_THAT(explain(pow(x, exponent)).kernels[0].formula, Not(HasSubstr("pow")));
      }
    }
  }
}

TEST_P(Powers, AHalfExponentIgnoresTheSignOfZeroAndInfinity) {
  const Tensor x = tensor<float>({-0.0F, -inf});
  for (const double exponent : {0.5, 1.5, 2.5}) {
    EXPECT_TRUE(same_bits(eval(pow(x, exponent)), tensor<float>({0, inf})));
    EXPECT_TRUE(same_bits(eval(pow(x, -exponent)), tensor<float>({inf, 0})));
  }
}

TEST_P(Powers, AnOddExponentKeepsTheSignOfZeroAndInfinity) {
  const Tensor x = tensor<float>({-0.0F, -inf, -1e-40F});
  for (const int exponent : {5, 7, 9}) {
    EXPECT_TRUE(same_bits(eval(pow(x, exponent)), tensor<float>({-0.0F, -inf, -0.0F})));
    EXPECT_TRUE(same_bits(eval(pow(x, -exponent)), tensor<float>({-inf, -0.0F, -inf})));
  }
}

TEST_P(Powers, AHugeExponentIsWithinTheBound) {
  std::mt19937_64 random(1);
  std::uniform_real_distribution<double> base(0.7, 1.42), share(-1, 1);
  for (const DType dtype : {float32, float64}) {
    reference::Operands operands;
    for (int i = 0; i < 4000; ++i) {
      const double x = operands.x.emplace_back(base(random));
      operands.y.push_back(share(random) * (dtype == float32 ? 128 : 1024) / std::log2(x));
    }
    for (std::vector<double>* numbers : {&operands.x, &operands.y})
      *numbers = values<double>(astype(from_vector(*numbers), dtype));
    EXPECT_LE(worst_ulps(operands, dtype, device()), 2) << dtype;
  }
}

}  // namespace
}  // namespace fusewise::test
