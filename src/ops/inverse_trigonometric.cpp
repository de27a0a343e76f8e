// Each is a multiple of pi / 2, plus a multiple of an odd polynomial.

#include "ops/coefficients.hpp"
#include "ops/definitions.hpp"
#include "ops/floats.hpp"

namespace fusewise::ops {
namespace {

/// `right_angles * pi / 2 + factor * (t + t z P(z))`, where `z` is the square of `t`. Both
/// multipliers are small whole numbers.
Value compose(Value right_angles, Value factor, const Polynomial& fit, Value t, Value z) {
  const Wide half_pi = constants::half_pi.wide(t.type());
  const Value signed_t = factor * t;
  const Wide leading = ordered_sum(right_angles * half_pi.high, signed_t);
  return leading.high + fma(signed_t * z, fit(z), fma(right_angles, half_pi.low, leading.low));
}

Value choose(Value mask, double if_true, double if_false, DType type) {
  return select(mask, constant(type, if_true), if_false);
}

/// Above 1/2, asin(a) = pi / 2 - 2 asin(t) with t = sqrt((1 - a) / 2). Below, t is `a`.
struct ArcsineArgument {
  explicit ArcsineArgument(Value a)
      : is_folded(a > 0.5),
        z(select(is_folded, fma(a, -0.5, 0.5), a * a)),
        t(select(is_folded, moderate_sqrt(fma(a, -0.5, 0.5)), a)) {}

  Value is_folded;
  Value z;
  Value t;
};

}  // namespace

Value asin(Value x) {
  const auto [is_folded, z, t] = ArcsineArgument(abs(x));
  const Value right_angles = choose(is_folded, 1, 0, x.type());
  return flip_sign(compose(right_angles, fma(right_angles, -3, 1), fits::asin, t, z), x);
}

Value acos(Value x) {
  const auto [is_folded, z, t] = ArcsineArgument(abs(x));
  const Value right_angles = select(is_folded, choose(x < 0, 2, 0, x.type()), 1);
  const Value factor = flip_sign(choose(is_folded, 2, -1, x.type()), x);
  return compose(right_angles, factor, fits::asin, t, z);
}

Value atan(Value x) {
  const Value a = abs(x);
  const Value t = select(a > 1, moderate_reciprocal(at_most(a, 0x1p60)), a);
  const Value right_angles = choose(a > 1, 1, 0, x.type());
  return flip_sign(compose(right_angles, fma(right_angles, -2, 1), fits::atan, t, t * t), x);
}

Value atan2(Value y, Value x) {
  const Value a = abs(y), b = abs(x);
  const Value is_steep = a > b, is_left = signbit(x);
  const Value ratio = select(is_steep, b, a) / select(is_steep, a, b);
  const Value t = select(a == b, choose(a == 0, 0, 1, x.type()), ratio);
  const Value right_angles = select(is_steep, 1, choose(is_left, 2, 0, x.type()));
  const Value factor = choose(is_steep ^ is_left, -1, 1, x.type());
  return flip_sign(compose(right_angles, factor, fits::atan, t, t * t), y);
}

}  // namespace fusewise::ops
