#include "autodiff/derivatives.hpp"

#include <fusewise/operations.hpp>

#include "graph/backward.hpp"

namespace fusewise::autodiff {
namespace {

using std::numbers::pi;

/// The sum of `t[k] * x^k` below `count`, where `t[0]` is 1 and `ratio(k)` is `t[k] / t[k - 1]`.
Expr series(const Expr& x, int count, double (*ratio)(double)) {
  Expr total = 1;
  for (int k = count - 1; k > 0; --k) total = fma(total, x * ratio(k), 1);
  return total;
}

}  // namespace

Expr conjugated(const Expr& x) { return is_complex(x.dtype()) ? conj(x) : x; }
Expr nonzero_or_one(const Expr& x) { return where(x == 0, 1, x); }

Expr share(const Expr& g, const Expr& loses, const Expr& ties) {
  return where(loses, 0, where(ties, g * 0.5, g));
}

std::optional<Expr> sign_term(const Expr& x, const Expr& y, const Expr& g) {
  if (!is_complex(x.dtype())) return zero;
  return where(x == 0, 0, (g - conj(y * y * g)) / (2 * abs(x)));
}

// Two equal infinities have no difference, and weigh the same.
Expr weight_in_sum(const Expr& x, const Expr& other) {
  return sigmoid(where(isinf(x) & (x == other), 0, x - other));
}

Expr over_squared_length(const Expr& x, const Expr& other) {
  const Expr length = nonzero_or_one(hypot(x, other));
  return x / length / length;
}

Expr slope_of_power(const Expr& base, const Expr& exponent) {
  // A literal exponent stays one, and so keeps the short formulas of `pow`.
  const Scalar* literal = node_of(exponent).as<Scalar>();
  const bool is_literal = literal != nullptr && !is_complex(exponent.dtype());
  const Expr lowered = is_literal ? Expr(literal->as<double>() - 1) : exponent - 1;
  return unless_zero(exponent, exponent * pow(base, lowered));
}

// The two terms of the plain formula cancel as `x` grows.
Expr slope_of_erfcx(const Expr& x, const Expr& y) {
  const bool is_wide = y.dtype() == float64;
  const Expr u = 0.5 / (x * x);
  const Expr tail =
      -erf_slope * u * series(u, is_wide ? 18 : 12, [](double k) { return -(2 * k + 1); });
  return where(x > (is_wide ? 9.0 : 4.5), tail, 2 * x * y - erf_slope);
}

Expr slope_of_mish(const Expr& x) {
  const Expr gate = tanh(softplus(x));
  return gate + tanh_grad(gate, softplus_grad(x, clip(x, -1000, 1000)));
}

Expr curvature_of_gate(const Expr& x, const Expr& v, const Expr& slope, const Expr& curvature) {
  const Expr rising = sigmoid(v), falling = sigmoid(-v);
  return rising * falling * (2 * slope + x * (curvature + slope * slope * (falling - rising)));
}

Expr curvature_of_gelu_tanh(const Expr& x) {
  constexpr double linear = ops::constants::gelu_linear.first;
  constexpr double cubic = ops::constants::gelu_cubic.first;
  return curvature_of_gate(x, x * (linear + cubic * x * x), linear + 3 * cubic * x * x,
                           6 * cubic * x);
}

Expr normal_density(const Expr& x) { return ops::constants::normal_peak.first * exp(x * x * -0.5); }

// The recurrence moves the argument to where the asymptotic series holds.
Expr trigamma(const Expr& x) {
  constexpr int shift = 10;
  constexpr std::array bernoulli{-3617.0 / 510, 7.0 / 6,  -691.0 / 2730, 5.0 / 66,
                                 -1.0 / 30,     1.0 / 42, -1.0 / 30,     1.0 / 6};
  const Expr is_reflected = x < 0, z = where(is_reflected, 1 - x, x);
  const Expr inverse = reciprocal(z + shift);
  Expr total = 0;
  for (const double number : bernoulli) total = fma(total, square(inverse), number);
  total = inverse * (1 + inverse * (0.5 + inverse * total));
  for (int k = shift; k-- > 0;) total = total + reciprocal(square(z + k));
  return where(is_reflected, square(pi / sin(pi * (x - round(x)))) - total, total);
}

Expr i1(const Expr& x) {
  const bool is_wide = x.dtype() == float64;
  const Expr near =
      x * 0.5 * series(x * x, is_wide ? 36 : 20, [](double k) { return 0.25 / (k * (k + 1)); });
  // In two halves, the exponential overflows no sooner than the result.
  const Expr a = abs(x), root = exp(a * 0.5);
  const Expr correction = series(reciprocal(a), is_wide ? 28 : 12, [](double k) {
    return ((2 * k - 1) * (2 * k - 1) - 4) / (8 * k);
  });
  const Expr far = copysign(root * (correction * rsqrt(2 * pi * a)) * root, x);
  return where(a < (is_wide ? 20 : 10), near, far);
}

}  // namespace fusewise::autodiff
