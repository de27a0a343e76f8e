#pragma once

#include "ops/element.hpp"
#include "ops/floats.hpp"
#include "ops/wide.hpp"

namespace fusewise::ops {

/// Beyond this magnitude of `x`, `exp(x)` is infinite or zero, even when multiplied by `x`.
double exp_limit(Value x);

/// `exp(x)` as `2^exponent * exp(r)`, where `r` is at most log(2) / 2 in magnitude.
struct Exponential {
  /// `x` is clamped already. `offset` is added, for nothing, to the integer form of `exponent`.
  explicit Exponential(Wide x, int offset = 0);

  /// `exp(r) * 2^doublings`, at no more cost.
  Value fraction(int doublings = 0) const;

  Whole exponent;
  Value r;
  /// `r` before its rounding.
  Wide exact_r;
};

Value exp(Wide x);
Value expm1(Wide x);

/// `2^(x y)`. `rough` is the product in one float, and alone counts if it is huge or NaN.
Value exp2_of_product(Wide x, Value y, Value rough);

/// A value that decays to zero is computed times 2^headroom, where it is still a normal float. So
/// whatever multiplies it, the product rounds to a subnormal only once, in `without_headroom`.
int headroom(Value x);
Value without_headroom(Value x);

/// `f(x)` from f(-|x|) with headroom, where f(x) = 1 - f(-x).
Value reflected(Value x, Value tail);

/// `exp(x)` with headroom. `x` is clamped already, and at most 50.
Value exp_with_headroom(Wide x);

/// The bits of `exp` in fewer steps, for an operand that is not positive.
extern const Definition decay_definition;

}  // namespace fusewise::ops
