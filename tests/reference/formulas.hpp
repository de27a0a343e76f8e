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
    std::exp2, std::expm1, std::floor, std::fmod, std::hypot, std::lgamma, std::log, std::log10,
    std::log1p, std::log2, std::pow, std::rint, std::round, std::sin, std::sinh, std::sqrt,
    std::tan, std::tanh, std::trunc;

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

/// Where erf is `a` and erfc is `rest`. Newton's method on erf, or near 1 on the logarithm of erfc.
template <class T>
REFERENCE_FUNCTION T solve_erf(T a, T rest) {
  const T half_root_pi = sqrt(pi<T>()) / 2;
  if (!(rest > 0)) return rest == 0 ? T(HUGE_VAL) : T(NAN);
  T y = a < 0.5 ? a : sqrt(-log(rest));
  for (int step = 0; step < 6; ++step) {
    const T miss = a < 0.5 ? a - erf(y) : log(erfc(y) / rest) * erfc(y);
    y = y + miss * half_root_pi * exp(y * y);
  }
  return y;
}

template <class T>
REFERENCE_FUNCTION T erfinv(T x) {
  return copysign(solve_erf(abs(x), 1 - abs(x)), x);
}

template <class T>
REFERENCE_FUNCTION T erfcinv(T x) {
  return x > 1 ? -solve_erf(x - 1, 2 - x) : solve_erf(1 - x, x);
}

/// The sum of a series whose first term is 1, and whose term k is `ratio(k)` times the one before.
template <class T, class Ratio>
REFERENCE_FUNCTION T series(Ratio ratio) {
  T sum = 1, term = 1;
  for (int k = 1; abs(term) > sum * 1e-22; ++k) {
    term = term * ratio(k);
    sum = sum + term;
  }
  return sum;
}

template <class T>
REFERENCE_FUNCTION T erfcx(T x) {
  if (!(x > 12)) return exp(x * x) * erfc(x);
  return series<T>([&](int k) { return (0.5 - k) / (x * x); }) / (x * sqrt(pi<T>()));
}

template <class T>
REFERENCE_FUNCTION T i0(T x) {
  const T a = abs(bounded(x));
  if (!(a > 30)) return series<T>([&](int k) { return a * a / (4 * k * k); });
  const T sum = series<T>([&](int k) { return (k - 0.5) * (k - 0.5) / (2 * k * a); });
  return sum * exp(a) / sqrt(2 * pi<T>() * a);
}

/// `digamma(x) - log(x)`, from 16 on.
template <class T>
REFERENCE_FUNCTION T digamma_excess(T x) {
  const T z = 1 / (x * x);
  const T rest = 1 / T(240) - z * (1 / T(132) - z * (691 / T(32760) - z / 12));
  return -0.5 / x - z * (1 / T(12) - z * (1 / T(120) - z * (1 / T(252) - z * rest)));
}

/// For the C library, which has none; MPFR has its own. It sums the differences from the positive
/// root, so that nothing cancels there.
template <class T>
REFERENCE_FUNCTION T digamma(T x) {
  if (x < 0) {
    return x == rint(x) ? T(NAN) : digamma(1 - x) - pi<T>() / tan(pi<T>() * (x - rint(x)));
  }
  if (x == 0) return -1 / x;
  if (!(x < 16)) return log(x) + digamma_excess(x);
  const T high = 0x1.762d86356be3fp0, low = 0x1.b86a722197829p-54;
  const T root = high + low, distance = (x - high) - low;
  T sum = log1p(distance / (root + 16)) + (digamma_excess(x + 16) - digamma_excess(root + 16));
  for (int k = 15; k >= 0; --k) sum = sum + distance / ((x + k) * (root + k));
  return sum;
}

/// Below 0 there are roots at which the terms of the reflection formula cancel.
template <class T>
REFERENCE_FUNCTION Exact<T> digamma_with_scale(T x) {
  return {digamma(x), x < 0 && x != rint(x) ? 1 + log(1 - x) : T(0)};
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
  F(abs, abs(x)) F(sign, x > 0 ? T(1) : x < 0 ? T(-1) : abs(x)) F(copysign, y != y ? abs(x) : copysign(x, y)) \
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
  F(erfcx, erfcx(x)) F(erfcinv, erfcinv(x)) F(ndtr, normal_cdf(x))                               \
  F(ndtri, sqrt(T(2)) * (0 - erfcinv(2 * x))) F(xlogy, x == 0 && y == y ? T(0) : x * log(y))     \
  F(lgamma, lgamma(x), T(x < 0 ? 1 : 0)) F(digamma, digamma_with_scale(x)) F(i0, i0(x))          \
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
