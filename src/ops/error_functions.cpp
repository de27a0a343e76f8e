#include "ops/error_functions.hpp"

#include "ops/coefficients.hpp"
#include "ops/definitions.hpp"
#include "ops/exponential.hpp"
#include "ops/floats.hpp"
#include "ops/logarithm.hpp"

namespace fusewise::ops {
namespace {

/// `erfinv(x) / x`, where `w = -log(1 - x^2)` is above 6.25, and `x` is a float.
Value erfinv_ratio_in_tail(Value w) {
  const Value s = sqrt(w);
  Value excess = fits::erfinv_tail(s);
  if (w.type() == float64) excess = select(s > 4, fits::erfinv_far_tail(s), excess);
  return select(w < infinity, s + excess, w);
}

/// What `erfinv(x) / x` has above the high part of sqrt(pi) / 2, where `w` is up to 6.25.
Value erfinv_ratio_excess(Value w) {
  return fma(w, fits::erfinv(w), constants::half_sqrt_pi.part(w.type(), 1));
}

/// `factor * abs(erfcinv(y))`. `factor` multiplies before the last rounding.
Value erfcinv_magnitude(Value y, Wide factor) {
  const Value rest = minimum(y, 2 - y);
  const Value w = -careful_log(fma(-rest, rest, 2 * rest));
  const Wide a = ordered_sum(1, -rest) * factor;
  const Value leading = constant(y.type(), constants::half_sqrt_pi.first);
  const Value excess = erfinv_ratio_excess(w);
  const auto in_tail = [&] {
    const Value s = sqrt(w);
    const Value ratio = select(s > (y.type() == float32 ? 4 : 6),
                               s + fits::erfcinv_tail(1 / sqrt(s)), erfinv_ratio_in_tail(w));
    return select(w < infinity, rounded_product(ratio, a), w);
  };
  return rarely(w > 6.25, in_tail,
                fma(a.high, leading, fma(a.high, excess, a.low * (leading + excess))));
}

/// `(1 + 2x) exp(x^2) erfc(x) - 1`, which is below 0.3.
Value erfc_excess(Value x) {
  const Value q = x * moderate_reciprocal(x + 3);
  return q * fits::erfc(q);
}

/// `exp(x^2) erfc(x)`, from 0 to where erfc underflows.
Wide scaled_erfc(Wide x) { return ordered_sum(1, erfc_excess(x.high)) / (scaled(x, 2) + Wide{1}); }

}  // namespace

Value normal_magnitude(Value x) { return at_most(abs(x), x.type() == float32 ? 14.5 : 38.75); }

Value gaussian(Value a) { return exp_with_headroom(exact_product(a, -0.5 * a)); }

Wide mills_ratio(Value a) {
  return scaled(scaled_erfc(Wide{a} * constants::sqrt_half.wide(a.type())), 0.5);
}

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
  const Value central = fma(a, constants::half_sqrt_pi.first, a * erfinv_ratio_excess(w));
  return flip_sign(rarely(w > 6.25, [&] { return a * erfinv_ratio_in_tail(w); }, central), x);
}

Value erfcx(Value x) {
  const Value a = abs(x);
  const auto asymptotic = [&] {
    const Wide limit = constants::inverse_sqrt_pi.wide(x.type());
    const Value z = square(1 / a);
    return (limit.high + fma(z, fits::erfcx_tail(z), limit.low)) / a;
  };
  const Value of_magnitude = rarely(a > 10, asymptotic, scaled_erfc({at_most(a, 10)}).rounded(),
                                    ir::Rarity::depends_on_data);
  return select(x < 0, fma(exp(exact_product(a, a)), 2, -of_magnitude), of_magnitude);
}

Value erfcinv(Value x) { return flip_sign(erfcinv_magnitude(x, {constant(x.type(), 1)}), 1 - x); }

Value ndtr(Value x) {
  const Value a = normal_magnitude(x);
  return reflected(x, rounded_product(gaussian(a), mills_ratio(a)));
}

Value ndtri(Value x) {
  const Wide root_two = scaled(constants::sqrt_half.wide(x.type()), 2);
  return flip_sign(erfcinv_magnitude(2 * x, root_two), x - 0.5);
}

}  // namespace fusewise::ops
