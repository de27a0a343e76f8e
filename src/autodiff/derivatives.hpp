// What the gradients in fusewise/operations.def are written with, beside the operations themselves.
// These are formulas too, so they can be differentiated again.

#pragma once

#include <complex>
#include <fusewise/expr.hpp>
#include <numbers>

#include "ops/coefficients.hpp"

namespace fusewise::autodiff {

/// No gradient flows to this operand.
inline constexpr std::nullopt_t zero = std::nullopt;

using std::numbers::ln10;
using std::numbers::ln2;
inline constexpr std::complex<double> minus_i{0, -1};
/// At 0.
inline constexpr double erf_slope = 2 * std::numbers::inv_sqrtpi;
inline constexpr double selu_slope = ops::constants::selu_slope.first;
inline constexpr double selu_depth = ops::constants::selu_depth.first;

/// `conj`, which leaves a real expression as it is.
Expr conjugated(const Expr& x);
Expr nonzero_or_one(const Expr& x);

/// An operand's part of the gradient of a maximum or a minimum.
Expr share(const Expr& g, const Expr& loses, const Expr& ties);
/// For `y = sign(x)`, which varies only if it is complex.
std::optional<Expr> sign_term(const Expr& x, const Expr& y, const Expr& g);

/// `e^x / (e^x + e^other)`.
Expr weight_in_sum(const Expr& x, const Expr& other);
/// `x / (x^2 + other^2)`, and 0 if both are 0.
Expr over_squared_length(const Expr& x, const Expr& other);
Expr slope_of_power(const Expr& base, const Expr& exponent);
Expr slope_of_erfcx(const Expr& x, const Expr& y);
Expr slope_of_mish(const Expr& x);

/// The second derivative of `x * sigmoid(v)`, given the first two of `v`.
Expr curvature_of_gate(const Expr& x, const Expr& v, const Expr& slope, const Expr& curvature);
Expr curvature_of_gelu_tanh(const Expr& x);

Expr normal_density(const Expr& x);
Expr trigamma(const Expr& x);
/// The modified Bessel function of order 1.
Expr i1(const Expr& x);

}  // namespace fusewise::autodiff
