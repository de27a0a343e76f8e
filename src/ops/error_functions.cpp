#include "ops/error_functions.hpp"

#include "ops/coefficients.hpp"
#include "ops/definitions.hpp"
#include "ops/exponential.hpp"
#include "ops/floats.hpp"
#include "ops/logarithm.hpp"

namespace fusewise::ops {
namespace {

/// `erfinv(x) / x`, where `w = -log(1 - x^2)` is above 6.25.
Value erfinv_ratio_in_tail(Value w) {
  const Value s = sqrt(w);
  Value excess = fits::erfinv_tail(s);
  if (w.type() == float64) excess = select(s > 4, fits::erfinv_far_tail(s), excess);
  return select(w < infinity, s + excess, w);
}

/// `(1 + 2x) exp(x^2) erfc(x) - 1`, which is below 0.3.
Value erfc_excess(Value x) {
  const Value q = x * moderate_reciprocal(x + 3);
  return q * fits::erfc(q);
}

}  // namespace

Wide scaled_erfc(Wide x) { return ordered_sum(1, erfc_excess(x.high)) / (scaled(x, 2) + Wide{1}); }

Value erf(Value x) {
  const Value a = at_most(abs(x), x.type() == float32 ? 4 : 6);  // There it has reached 1.
  const Value slope = fits::erf_tail(a);
  const Whole k = nearest_whole(a, slope);
  const Value r = fma(a, slope, -k.as_float);
  const Value far = fma(fma(fits::exp2(r), r, 1), -power_of_two(k.as_integer), 1);
  return flip_sign(select(a > 1, far, fma(a, fits::erf(a * a), a)), x);
}

Value erfc(Value x) {
  const Value a = at_most(abs(x), x.type() == float32 ? 10.25 : 27.375);  // There it underflows.
  const Value gaussian = exp_with_headroom(-exact_product(a, a));
  // The plain quotient's roundings are affordable only in float32, where every input has been
  // tried.
  const Value tail =
      without_headroom(x.type() == float32 ? fma(gaussian, erfc_excess(a), gaussian) / fma(a, 2, 1)
                                           : rounded_product(gaussian, scaled_erfc({a})));
  return select(x < 0, 2 - tail, tail);
}

Value erfinv(Value x) {
  const Value a = abs(x);
  const Value w = -careful_log(fma(-a, a, 1));
  const Wide at_zero = constants::half_sqrt_pi.wide(x.type());
  const Value central = fma(a, at_zero.high, a * fma(w, fits::erfinv(w), at_zero.low));
  return flip_sign(rarely(w > 6.25, [&] { return a * erfinv_ratio_in_tail(w); }, central), x);
}

}  // namespace fusewise::ops
