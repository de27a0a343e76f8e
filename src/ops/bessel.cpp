// i0: a polynomial in x^2, and from 9 on, exp(x) / sqrt(x) times one in about 1 / x.

#include "ops/coefficients.hpp"
#include "ops/definitions.hpp"
#include "ops/exponential.hpp"
#include "ops/floats.hpp"

namespace fusewise::ops {

Value i0(Value x) {
  const Value a = at_most(abs(x), exp_limit(x)), u = moderate_reciprocal(fma(a, 2, 2));
  const Wide z = exact_product(a, a);
  const Value series = fits::i0(z.high);
  // The derivative with respect to z is about i0(a) u, which makes up for the rounding of z.
  const Value small = fma(z.high, series, fma(z.high * series, z.low * u, 1));

  const auto large = [&] {
    const Exponential power({a});
    const Wide peak = constants::normal_peak.wide(x.type());
    const Wide factor{peak.high, fma(u, fits::i0_tail(u), peak.low)};
    return ldexp(rounded_product(power.fraction(), factor) / sqrt(a), power.exponent);
  };
  return rarely(a > 9, large, small, ir::Rarity::depends_on_data);
}

}  // namespace fusewise::ops
