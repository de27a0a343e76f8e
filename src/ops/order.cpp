// Comparisons and the operations that choose one of their operands.

#include "ops/definitions.hpp"

namespace fusewise::ops {

using ir::has_native;
using ir::Primitive;

Value equal(Value a, Value b) { return a == b; }
Value not_equal(Value a, Value b) { return a != b; }
Value less(Value a, Value b) { return a < b; }
Value less_equal(Value a, Value b) { return a <= b; }
Value greater(Value a, Value b) { return a > b; }
Value greater_equal(Value a, Value b) { return a >= b; }

// In both, `one` and `other` differ only for two zeros or a NaN, and merging their bits settles
// those cases: OR keeps a NaN, and the sign of -0.
Value minimum(Value a, Value b) {
  const Value one = select(a < b, a, b);
  if (!one.is_float()) return one;
  if (one.type() == float32 && has_native(Primitive::minimum)) {
    return emit(Primitive::minimum, a, b);
  }
  const Value other = select(b < a, b, a);
  return reinterpret(unsigned_bits(one) | unsigned_bits(other), one.type());
}

Value maximum(Value a, Value b) {
  const Value one = select(a > b, a, b);
  if (!one.is_float()) return one;
  if (one.type() == float32 && has_native(Primitive::maximum)) {
    return emit(Primitive::maximum, a, b);
  }
  const Value x = unsigned_bits(one), y = unsigned_bits(select(b > a, b, a));
  return reinterpret((x | y) ^ ((x ^ y) & one.format().sign_bit()), one.type());
}

Value fmin(Value a, Value b) { return select(a != a, b, select(b != b, a, minimum(a, b))); }
Value fmax(Value a, Value b) { return select(a != a, b, select(b != b, a, maximum(a, b))); }

Value clip(Value x, Value min, Value max) { return minimum(maximum(x, min), max); }

Element where(const Element& condition, const Element& a, const Element& b) {
  return {.value = select(condition.value, a.value, b.value),
          .imag = a.imag.exists() ? select(condition.value, a.imag, b.imag) : Value()};
}

}  // namespace fusewise::ops
