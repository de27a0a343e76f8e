// lgamma and digamma. A small argument steps by the recurrence into the range of one polynomial, a
// large one takes the asymptotic series, and a negative one is reflected.

#include "ops/coefficients.hpp"
#include "ops/definitions.hpp"
#include "ops/floats.hpp"
#include "ops/logarithm.hpp"

namespace fusewise::ops {
namespace {

/// `x` is positive and finite.
Wide wide_log(Value x) { return wide_log2(split(x)) * constants::ln2.wide(x.type()); }

/// `1 / a`, as far as an asymptotic series needs it.
Value inverse_of_large(Value a) { return moderate_reciprocal(at_most(at_least(a, 1), 0x1p60)); }

/// For a positive, finite `a`. The low part keeps the terms of a reflection from cancelling.
Wide lgamma_of_positive(Value a) {
  const Value whole = round(a), r = a - whole, is_large = whole > 3;
  // gamma(a) is gamma(2 + r) times or divided by this. Both ranges share one logarithm.
  const Value factors =
      select(whole == 0, fma(a, a, a), select(whole == 2, 1, select(whole == 3, a - 1, a)));
  const Wide logarithm = wide_log(factors);

  const Wide slope = constants::digamma_of_two.wide(a.type());
  const Wide near_two = Wide{r} * Wide{slope.high, fma(r, fits::lgamma(r), slope.low)};
  const Wide small = near_two + scaled(logarithm, select(whole < 2, constant(a.type(), -1), 1));

  const Value inverse = inverse_of_large(a);
  const Wide offset = constants::stirling_offset.wide(a.type());
  const Wide series{offset.high, fma(inverse, fits::stirling(inverse * inverse), offset.low)};
  const Wide large = ordered_sum(a, -0.5) * (logarithm + Wide{-1}).normalized() + series;
  return {select(is_large, large.high, small.high), select(is_large, large.low, small.low)};
}

/// For `x` from 0 up. Below 3, it is `digamma(1 + r)` and one step of the recurrence.
Value digamma_of_positive(Value x) {
  const Value r = x - floor(x), inverse = 1 / select((x >= 2) & (x < 3), x - 1, x);
  const Value step = select(x < 1, -inverse, select(x < 2, 0, inverse));
  const Wide d = (Wide{r} + -constants::digamma_root_fraction.wide(x.type())).normalized();
  const Wide slope = constants::digamma_slope.wide(x.type());
  const Value small = fma(d.high, slope.high, step) +
                      fma(d.high, fma(d.high, fits::digamma(d.high), slope.low), d.low);

  const Value z = inverse * inverse;
  const Value large = careful_log(at_least(x, 1)) + fma(z, fits::digamma_tail(z), -0.5 * inverse);
  return select(x < 3, small, large);
}

/// `pi cot(pi x)`, which is NaN at the poles.
Value pi_cot_pi(Value x) {
  const Value r = x - round(x);
  const Wide z = exact_product(r, r), zeros = ordered_sum(Wide{1}, scaled(z, -4));
  const Value excess = z.high * fits::cot_pi(z.high);
  const Value numerator = zeros.high + fma(zeros.high, excess, fma(zeros.low, excess, zeros.low));
  return select(r == 0, not_a_number, numerator / r);
}

}  // namespace

// gamma(a) gamma(-a) = -pi / (a sin(pi a))
Value lgamma(Value x) {
  const Value a = abs(x);
  const Wide of_magnitude = lgamma_of_positive(a);
  const auto reflection = [&] {
    const Value r = abs(a - round(a)), z = r * r;
    const Wide product = Wide{a} * ordered_sum(r, r * z * fits::sin_pi(z));
    const Wide sum = wide_log(product.high) + of_magnitude;
    return select(r == 0, infinity, -(sum.high + (sum.low + product.low / product.high)));
  };
  // Nearer to 0, the sign makes no difference.
  const Value result = rarely(x < -two_to(-precision(x)), reflection, of_magnitude.rounded(),
                              ir::Rarity::depends_on_data);
  const Value is_infinite = (a == 0) | (a == infinity) | (of_magnitude.high == infinity);
  return select(is_infinite, infinity, result);
}

// digamma(x) = digamma(1 - x) - pi cot(pi x)
Value digamma(Value x) {
  const Value of_positive = digamma_of_positive(select(x < 0, 1 - x, x));
  return rarely(
      x < 0, [&] { return of_positive - pi_cot_pi(x); }, of_positive, ir::Rarity::depends_on_data);
}

}  // namespace fusewise::ops
