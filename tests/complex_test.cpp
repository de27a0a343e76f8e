#include <complex>
#include <numbers>

#include "reference/accuracy.hpp"
#include "support/testing.hpp"

namespace fusewise::test {
namespace {

using Number = std::complex<double>;

SUITE_ON_EACH_DEVICE(ComplexNumbers);

/// Equal, or the same to float32's precision; signs of zeros count.
bool agrees(double got, double wanted) {
  if (std::isnan(wanted)) return std::isnan(got);
  const bool is_close = std::isfinite(wanted) && std::abs(got - wanted) <= 1e-6 * std::abs(wanted);
  return std::signbit(got) == std::signbit(wanted) && (got == wanted || is_close);
}

TEST_P(ComplexNumbers, AreWithinTheirBound) {
  for (const auto& [dtype, part] :
       {std::pair(complex64, float32), std::pair(complex128, float64)}) {
    const reference::Operands parts = reference::hard_operands(part, 8000);
    for (const Operation& operation : operations()) {
      if (!reference::has_complex_reference(operation)) continue;
      const reference::Worst worst = worst_complex_error(operation, parts, {dtype, device()});
      EXPECT_LE(worst.ulps, reference::complex_bound)
          << operation.name << " of " << dtype << ": " << to_string(worst);
    }
  }
}

TEST_P(ComplexNumbers, HaveTheSpecialValuesOfTheCLibrary) {
  const std::vector<double> parts = {0.0, -0.0, 2, -2, inf, -inf, nan};
  std::vector<Number> points;
  for (const double x : parts) {
    for (const double y : parts) points.emplace_back(x, y);
  }
  const auto check = [&](const char* name, Number (*expected)(const Number&)) {
    for (const DType dtype : {complex64, complex128}) {
      const Expr z = astype(tensor(points), dtype);
      const auto got = values<Number>(fusewise::apply(reference::operation_named(name), {&z, 1}));
      for (std::size_t i = 0; i < points.size(); ++i) {
        const Number wanted = expected(points[i]);
        EXPECT_TRUE(agrees(got[i].real(), wanted.real()) && agrees(got[i].imag(), wanted.imag()))
            << name << points[i] << " in " << dtype << " is " << got[i] << ", not " << wanted;
      }
    }
  };
  check("exp", [](const Number& z) { return std::exp(z); });
  check("log", [](const Number& z) { return std::log(z); });
  check("sqrt", [](const Number& z) { return std::sqrt(z); });
  check("abs", [](const Number& z) { return Number(std::abs(z)); });
  check("angle", [](const Number& z) { return Number(std::arg(z)); });
}

TEST_P(ComplexNumbers, HaveTheSpecialValuesAndBranchCutsOfTheStandard) {
  const std::vector<double> parts = {0.0, -0.0, 0.5, -0.5, 1, -1, 3, -3, inf, -inf, nan};
  std::vector<Number> points;
  for (const double x : parts) {
    for (const double y : parts) points.emplace_back(x, y);
  }
  // The array API standard departs from C in the sign of this zero.
  const auto standard_tanh = [](Number z) {
    const Number w = std::tanh(z);
    return std::isinf(z.real()) ? Number(w.real(), std::copysign(0, z.imag())) : w;
  };
  const auto turned = [&](Number z) {
    const Number w = standard_tanh({-z.imag(), z.real()});
    return Number(w.imag(), -w.real());
  };
#define OF_C_LIBRARY(name) {#name, [](Number z) { return std::name(z); }}
  const std::vector<std::pair<const char*, std::function<Number(Number)>>> functions = {
      OF_C_LIBRARY(sin),
      OF_C_LIBRARY(cos),
      {"tan", turned},
      OF_C_LIBRARY(sinh),
      OF_C_LIBRARY(cosh),
      {"tanh", standard_tanh},
      OF_C_LIBRARY(asin),
      OF_C_LIBRARY(acos),
      OF_C_LIBRARY(atan),
      OF_C_LIBRARY(asinh),
      OF_C_LIBRARY(acosh),
      OF_C_LIBRARY(atanh),
      {"log2", [](Number z) { return std::log(z) / std::log(2.0); }},
      {"log10", [](Number z) { return std::log(z) / std::log(10.0); }},
      {"log1p", [](Number z) { return std::log(1.0 + z); }},
      {"expm1", [](Number z) { return std::exp(z) - 1.0; }}};
  for (const auto& [name, expected] : functions) {
    for (const DType dtype : {complex64, complex128}) {
      const Expr z = astype(tensor(points), dtype);
      const auto results =
          values<Number>(fusewise::apply(reference::operation_named(name), {&z, 1}));
      for (std::size_t i = 0; i < points.size(); ++i) {
        Number got = results[i], wanted = expected(points[i]);
        // Beside a NaN, the sign of a zero or an infinity is unspecified.
        if (std::isnan(points[i].real() + points[i].imag()) ||
            std::isnan(wanted.real() + wanted.imag())) {
          for (Number* w : {&got, &wanted}) *w = {std::abs(w->real()), std::abs(w->imag())};
        }
        EXPECT_TRUE(agrees(got.real(), wanted.real()) && agrees(got.imag(), wanted.imag()))
            << name << points[i] << " in " << dtype << " is " << got << ", not " << wanted;
      }
    }
  }
}

TEST_P(ComplexNumbers, TakeTheSideOfACutFromTheSignOfZero) {
  const auto arcsines = values<Number>(asin(tensor<Number>({{3, 0.0}, {3, -0.0}})));
  const auto areas = values<Number>(acosh(tensor<Number>({{-3, 0.0}, {-3, -0.0}})));
  for (const auto& [i, side] : {std::pair(0, 1.0), std::pair(1, -1.0)}) {
    EXPECT_LT(std::abs(arcsines[i] - Number(std::numbers::pi / 2, side * 1.762747)), 1e-6);
    EXPECT_LT(std::abs(areas[i] - Number(1.762747, side * std::numbers::pi)), 1e-6);
  }
}

TEST_P(ComplexNumbers, MultiplyForSmallWholePowers) {
  const Tensor z = tensor<Number>({{0, 1}, {1, 1}, {0, 2}, {0, 0}, {0, 0}, {2, 3}});
  EXPECT_THAT(values<Number>(pow(z, tensor<Number>({4, 15, -2, 0, 2.5, 2}))),
              ElementsAre(Number(1), Number(128, -128), Number(-0.25), Number(1), Number(0),
                          Number(-5, 12)));
  // Only the real part of this exponent is that of a square.
  const Number power = values<Number>(pow(z, Number(2, 1)))[5];
  EXPECT_LT(std::abs(power - std::pow(Number(2, 3), Number(2, 1))), 1e-14);
}

TEST_P(ComplexNumbers, DivideByZeroAndInfinity) {
  const auto quotients =
      values<Number>(tensor<Number>({{1, -2}, {1, 2}, {inf, 1}, {0, 0}, {inf, 0}}) /
                     tensor<Number>({{0, 0}, {inf, 1}, {1, 1}, {0, 0}, {inf, 0}}));
  EXPECT_EQ(quotients[0], Number(inf, -inf));
  EXPECT_EQ(quotients[1], Number(0, 0));
  EXPECT_EQ(quotients[2], Number(inf, -inf));
  EXPECT_TRUE(std::isnan(quotients[3].real()) && std::isnan(quotients[4].real()));
}

TEST_P(ComplexNumbers, TimesTheirConjugateAreReal) {
  const Tensor z = tensor<Number>({{0.1, 0.7}, {1e100, -1.0 / 3}});
  EXPECT_THAT(values<double>(imag(z * conj(z))), ElementsAre(0, 0));
}

TEST_P(ComplexNumbers, AreClassifiedByEitherPart) {
  const Tensor z = tensor<Number>({{1, 2}, {1, nan}, {-inf, 2}, {inf, nan}});
  EXPECT_THAT(values<bool>(isnan(z)), ElementsAre(false, true, false, true));
  EXPECT_THAT(values<bool>(isinf(z)), ElementsAre(false, false, true, true));
  EXPECT_THAT(values<bool>(isfinite(z)), ElementsAre(true, false, false, false));
}

TEST(ComplexDTypes, GiveRealPartsAndRefuseAnOrder) {
  const Tensor z = empty({2}, complex64);
  for (const Expr& part : {abs(z), real(z), imag(z), angle(z)}) EXPECT_EQ(part.dtype(), float32);
  EXPECT_FALSE(supports("maximum", complex64));
  EXPECT_ERROR(erf(z), TypeError, "erf", "complex64", "float32");
}

}  // namespace
}  // namespace fusewise::test
