#pragma once

// What each floating-point operation means, and how far a result is from it. The formulas are
// templates, so that MPFR, the C library and CUDA's double precision can each evaluate them.

#include <cmath>
#include <limits>

#ifdef __CUDACC__
#define REFERENCE_FUNCTION __host__ __device__
#else
#define REFERENCE_FUNCTION
#endif

// NOLINTBEGIN(performance-unnecessary-value-param): most of these numbers are doubles.
namespace reference {

using std::abs, std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atan2, std::atanh,
    std::cbrt, std::ceil, std::copysign, std::cos, std::cosh, std::erf, std::erfc, std::exp,
    std::exp2, std::expm1, std::floor, std::fmod, std::hypot, std::log, std::log10, std::log1p,
    std::log2, std::pow, std::rint, std::round, std::sin, std::sinh, std::sqrt, std::tan, std::tanh,
    std::trunc;

template <class T>
struct Exact {
  T value;
  /// Errors count in ulps of this, where it exceeds the value. Infinite where no bound is promised.
  T scale = 0;
};

/// The error of `result` in ulps of `Float`. A wrong NaN, infinity or zero counts as infinite.
template <class Float, class T>
REFERENCE_FUNCTION T ulps(Float result, Exact<T> exact) {
  using Limits = std::numeric_limits<Float>;
  const T got = result, wanted = exact.value, wrong = HUGE_VAL;
  if (std::isinf(exact.scale)) return 0;
  if (std::isnan(got) || std::isnan(wanted))
    return std::isnan(got) == std::isnan(wanted) ? 0 : wrong;
  if (wanted == 0 && exact.scale == 0) {
    return got == 0 && std::signbit(got) == std::signbit(wanted) ? 0 : wrong;
  }
  const T overflow = std::ldexp(T(1), Limits::max_exponent);
  if (std::isinf(got) && wanted * copysign(T(1), got) >= overflow) return 0;
  const T least = std::ldexp(T(1), Limits::min_exponent - 1);
  const T size = std::fmin(std::fmax(std::fmax(abs(wanted), exact.scale), least), overflow / 2);
  const T distance = abs((std::isinf(got) ? copysign(overflow, got) : got) - wanted);
  return std::ldexp(distance, Limits::digits - 1 - std::ilogb(size));
}

template <class T>
REFERENCE_FUNCTION T pi() {
  return acos(T(-1));
}

/// Every gate has saturated by here, so clamping gives an activation's limit at infinity.
template <class T>
REFERENCE_FUNCTION T bounded(T x) {
  return x < -3000 ? T(-3000) : x > 3000 ? T(3000) : x;
}

template <class T>
REFERENCE_FUNCTION T gated(T x, T (*gate)(T)) {
  return x > 3000 ? x : bounded(x) * gate(bounded(x));
}

template <class T>
REFERENCE_FUNCTION T sigmoid(T x) {
  return 1 / (1 + exp(-x));
}

template <class T>
REFERENCE_FUNCTION T softplus(T x) {
  return x > 0 ? x + log1p(exp(-x)) : log1p(exp(x));
}

template <class T>
REFERENCE_FUNCTION T hard_sigmoid(T x) {
  return x <= -3 ? T(0) : x > 3 ? T(1) : (x + 3) / 6;
}

template <class T>
REFERENCE_FUNCTION T mish_gate(T x) {
  return tanh(softplus(x));
}

template <class T>
REFERENCE_FUNCTION T normal_cdf(T x) {
  return erfc(-x / sqrt(T(2))) / 2;
}

/// Twice the argument of gelu's tanh, or with `order` 3, x times its derivative.
template <class T>
REFERENCE_FUNCTION T gelu_cubic(T x, int order = 1) {
  return sqrt(8 / pi<T>()) * (x + order * 44715 * x * x * x / 1000000);
}

template <class T>
REFERENCE_FUNCTION T gelu_tanh_gate(T x) {
  return sigmoid(gelu_cubic(x));
}

template <class T>
REFERENCE_FUNCTION T selu(T x) {
  const T scale = (105070098735 + T(548049341933) / 1e12) / 1e11;
  const T alpha = (167326324235 + T(437728481704) / 1e12) / 1e11;
  return scale * (x > 0 ? x : alpha * expm1(x));
}

/// Newton's method on erf, or near 1 on the logarithm of erfc.
template <class T>
REFERENCE_FUNCTION T erfinv(T x) {
  const T a = abs(x), half_root_pi = sqrt(pi<T>()) / 2;
  if (!(a < 1)) return a == 1 ? x * HUGE_VAL : T(NAN);
  T y = a < 0.5 ? a : sqrt(-log(1 - a));
  for (int step = 0; step < 6; ++step) {
    const T miss = a < 0.5 ? a - erf(y) : log(erfc(y) / (1 - a)) * erfc(y);
    y = y + miss * half_root_pi * exp(y * y);
  }
  return copysign(y, x);
}

template <class T>
REFERENCE_FUNCTION T floored_remainder(T x, T y) {
  const T rest = fmod(x, y);
  return rest == 0 ? copysign(rest, y) : (rest < 0) != (y < 0) ? rest + y : rest;
}

/// Where the two terms cancel, the error counts in ulps of the larger operand.
template <class T>
REFERENCE_FUNCTION Exact<T> logaddexp(T x, T y) {
  const T larger = x > y ? x : y;
  if (x == y && abs(x) == HUGE_VAL) return {x};
  return {larger + softplus(-abs(x - y)), larger < 0 ? -larger : T(0)};
}

template <class T>
REFERENCE_FUNCTION Exact<T> only_if(bool is_in_domain, T value) {
  return {value, is_in_domain ? T(0) : T(HUGE_VAL)};
}

/// `dy * (first + second)`. The terms may cancel, and may underflow before `dy` multiplies them.
template <class T>
REFERENCE_FUNCTION Exact<T> gradient(T dy, T first, T second, T least_normal) {
  return {dy * (first + second),
          abs(dy) * (abs(first) + abs(second) + least_normal) + least_normal};
}

/// The gradient of `x * sigmoid(v)`, where `stretch` is x times the derivative of `v`.
template <class T>
REFERENCE_FUNCTION Exact<T> sigmoid_gate_gradient(T dy, T v, T stretch, T least_normal) {
  return gradient(dy, sigmoid(v), stretch * sigmoid(v) * sigmoid(-v), least_normal);
}

// F(operation, its value at x and y). `tiny` is the least normal number of the dtype.
// clang-format off
#define REFERENCE_FORMULAS(F)                                                                       \
  F(sqrt, sqrt(x)) F(reciprocal, 1 / x) F(square, x * x) F(negative, -x) F(positive, x)          \
  F(abs, abs(x)) F(sign, x > 0 ? T(1) : x < 0 ? T(-1) : x) F(copysign, y != y ? abs(x) : copysign(x, y)) \
  F(floor, floor(x)) F(ceil, ceil(x)) F(trunc, trunc(x)) F(round, rint(x))                       \
  F(round_away, round(x)) F(fmod, fmod(x, y)) F(remainder, floored_remainder(x, y))              \
  F(real, x) F(imag, T(0)) F(conj, x) F(angle, atan2(T(0), x))                                   \
  F(exp, exp(x)) F(exp2, exp2(x)) F(exp10, pow(T(10), x)) F(expm1, expm1(x))                     \
  F(log, log(x)) F(log2, log2(x)) F(log10, log10(x)) F(log1p, log1p(x))                          \
  F(logaddexp, logaddexp(x, y)) F(pow, pow(x, y)) F(rsqrt, 1 / sqrt(x)) F(cbrt, cbrt(x))         \
  F(hypot, hypot(x, y)) F(sin, sin(x)) F(cos, cos(x)) F(tan, tan(x))                             \
  F(asin, asin(x)) F(acos, acos(x)) F(atan, atan(x)) F(atan2, atan2(x, y))                       \
  F(sinh, sinh(x)) F(cosh, cosh(x)) F(tanh, tanh(x))                                             \
  F(asinh, asinh(x)) F(acosh, acosh(x)) F(atanh, atanh(x))                                       \
  F(erf, erf(x)) F(erfc, erfc(x)) F(erfinv, erfinv(x))                                           \
  F(relu, x <= 0 ? T(0) : x) F(relu6, x <= 0 ? T(0) : x > 6 ? T(6) : x)                          \
  F(leaky_relu, only_if(y != 0, x > 0 ? x : x * y))                                              \
  F(elu, x > 0 ? x : y * expm1(x))                                                               \
  F(celu, only_if(y > 0 && y < HUGE_VAL, x > 0 ? x : y * expm1(x / y)))                          \
  F(selu, selu(x)) F(sigmoid, sigmoid(x)) F(log_sigmoid, -softplus(-x))                          \
  F(hard_sigmoid, hard_sigmoid(x)) F(softplus, softplus(x))                                      \
  F(softsign, abs(x) == HUGE_VAL ? copysign(T(1), x) : x / (1 + abs(x)))                         \
  F(silu, gated(x, sigmoid<T>)) F(hard_swish, gated(x, hard_sigmoid<T>))                         \
  F(mish, gated(x, mish_gate<T>)) F(gelu, gated(x, normal_cdf<T>))                               \
  F(gelu_tanh, gated(x, gelu_tanh_gate<T>))                                                      \
  F(relu_grad, x > 0 ? y : T(0))                                                                 \
  F(sigmoid_grad, only_if(x > 0 && x <= 1, x * (1 - x) * y))                                     \
  F(tanh_grad, only_if(abs(x) <= 1, (1 - x) * (1 + x) * y))                                      \
  F(softplus_grad, gradient(y, sigmoid(x), T(0), tiny))                                          \
  F(silu_grad, sigmoid_gate_gradient(y, bounded(x), bounded(x), tiny))                           \
  F(gelu_grad, gradient(y, normal_cdf(x), bounded(x) * exp(-x * x / 2) / sqrt(2 * pi<T>()), tiny)) \
  F(gelu_tanh_grad, sigmoid_gate_gradient(y, gelu_cubic(bounded(x)), gelu_cubic(bounded(x), 3), tiny))
// clang-format on

enum class Formula : unsigned char {
#define REFERENCE_ENUMERATOR(name, ...) name,
  REFERENCE_FORMULAS(REFERENCE_ENUMERATOR)
};

template <class T>
REFERENCE_FUNCTION Exact<T> evaluate(Formula formula, T x, T y, T tiny) {
  switch (formula) {
#define REFERENCE_CASE(name, ...) \
  case Formula::name:             \
    return Exact<T>{__VA_ARGS__};
    REFERENCE_FORMULAS(
        REFERENCE_CASE)  // NOLINT(bugprone-branch-clone): some agree on real numbers.
  }
  return {T(NAN)};
}

}  // namespace reference
// NOLINTEND(performance-unnecessary-value-param)
