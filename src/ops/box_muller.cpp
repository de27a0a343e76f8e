// The values for a seed must never change, so every step and coefficient here is frozen, and none
// is shared with the catalogue's log, sin and cos. Knowing their ranges makes these shorter too.

#include "ops/box_muller.hpp"

#include <cmath>
#include <numbers>
#include <ranges>

#include "ops/definitions.hpp"
#include "ops/floats.hpp"

namespace fusewise::ops {
namespace {

/// Minimax coefficients from Sollya's `fpminimax`, lowest power first.
struct FrozenPolynomial {
  std::vector<Value> for_float32;
  std::vector<Value> for_float64;

  Value operator()(Value x) const {
    Value sum;
    for (const Value& coefficient :
         std::views::reverse(x.type() == float32 ? for_float32 : for_float64)) {
      sum = sum.exists() ? fma(sum, x, coefficient) : coefficient;
    }
    return sum;
  }
};

/// -2 ln(u) for u in [2^-65, 1], but never quite 0, whose sign could differ between devices.
Value minus_twice_log(Value u) {
  // -2 ln(1 + f) / f, for 1 + f in [√½, √2].
  static const FrozenPolynomial quotient = {
      {-0x1p1, 0x1.fffff8p-1, -0x1.5556fcp-1, 0x1.000514p-1, -0x1.98d118p-2, 0x1.534d92p-2,
       -0x1.31888p-2, 0x1.255896p-2, -0x1.665dc8p-3},
      {-0x1p1,
       0x1.0000000000004p0,
       -0x1.5555555555525p-1,
       0x1.fffffffffd9c1p-2,
       -0x1.99999999a01dep-2,
       0x1.555555570648p-2,
       -0x1.24924922e6e3ap-2,
       0x1.fffffee7d053dp-3,
       -0x1.c71c718eea977p-3,
       0x1.9999caa5b7d49p-3,
       -0x1.745d4e81d4de9p-3,
       0x1.55505dd5fd037p-3,
       -0x1.3b0a15eb0bf8fp-3,
       0x1.24dca85e08abap-3,
       -0x1.11dfc83015834p-3,
       0x1.fb7944f6403c9p-4,
       -0x1.cf624f6391629p-4,
       0x1.d0c90f6f152bcp-4,
       -0x1.0b9bd0ce8e148p-3,
       0x1.ed433e155ec83p-4,
       -0x1.ae8127c1f522dp-5}};

  const int fraction_bits = u.format().fraction_bits;
  const Value root_half = signed_bits(constant(u.type(), Value(std::numbers::sqrt2 / 2)));
  const Value exponent = (signed_bits(u) - root_half) >> fraction_bits;
  const Value f = reinterpret(signed_bits(u) - (exponent << fraction_bits), u.type()) - 1;
  return fma(convert(convert(exponent, int32), u.type()), -2 * std::numbers::ln2,
             fma(f, quotient(f), 0x1p-96));
}

/// cos πx and sin πx for x in [-½, ½].
std::array<Value, 2> cos_and_sin_pi(Value x) {
  // Both in x²: cos πx, and sin πx / x.
  static const FrozenPolynomial cosine = {
      {0x1.fffffep-1, -0x1.3bd3a2p2, 0x1.03bcdp2, -0x1.54f172p0, 0x1.c1ac2ep-3},
      {0x1p0, -0x1.3bd3cc9be45dcp2, 0x1.03c1f081b59a7p2, -0x1.55d3c7e3c0267p0, 0x1.e1f506815e381p-3,
       -0x1.a6d1efd029efp-6, 0x1.f9d2561ecdb21p-10, -0x1.b695b651cf36dp-14, 0x1.167c2b6d3f311p-18}};
  static const FrozenPolynomial sine_quotient = {
      {0x1.921fb6p1, -0x1.4abbd8p2, 0x1.466b26p1, -0x1.328004p-1, 0x1.407998p-4},
      {0x1.921fb54442d18p1, -0x1.4abbce625be39p2, 0x1.466bc67759fccp1, -0x1.32d2cce5e66ebp-1,
       0x1.5078346ab756fp-4, -0x1.e30741a6ba9a8p-8, 0x1.e8f023f73b57dp-12, -0x1.6f0536efc71acp-16,
       0x1.8f9e5a085eb05p-21}};
  return {cosine(x * x), x * sine_quotient(x * x)};
}

}  // namespace

std::array<Value, 2> box_muller(Value radial, Value angular) {
  const DType type = radial.type() == uint32 ? float32 : float64;
  const double quantum = std::ldexp(1.0, -radial.bit_width());
  const Value squared = minus_twice_log(fma(convert(radial, type), quantum, quantum / 2));
  const Value radius = moderate_sqrt(squared);

  // The angle is within a quarter turn of 0 or of π, and its top two bits differ in the second
  // case.
  const Value doubled = angular << 1;
  const Value sign = (angular ^ doubled) & radius.format().sign_bit();
  const Value signed_radius = reinterpret(unsigned_bits(radius) ^ sign, type);
  const auto [cosine, sine] = cos_and_sin_pi(convert(signed_bits(doubled), type) * quantum);
  return {signed_radius * cosine, signed_radius * sine};
}

}  // namespace fusewise::ops
