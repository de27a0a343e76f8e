// Arithmetic and rounding: operations that are exact or correctly rounded.

#include "ops/definitions.hpp"

namespace fusewise::ops {

using ir::Primitive;

Value add(Value a, Value b) { return a + b; }
Value subtract(Value a, Value b) { return a - b; }
Value multiply(Value a, Value b) { return a * b; }
Value divide(Value a, Value b) { return a / b; }
Value square(Value x) { return x * x; }
Value negative(Value x) { return -x; }
Value positive(Value x) { return x; }
Value reciprocal(Value x) { return 1 / x; }
Value sqrt(Value x) { return emit(Primitive::sqrt, x); }

Value fma(Value a, Value b, Value c) {
  return (a.is_traced() ? a : b).is_float() ? emit(Primitive::fma, a, b, c) : a * b + c;
}

Value abs(Value x) {
  if (x.is_float()) return emit(Primitive::abs, x);
  return x.is_signed() ? select(x < 0, -x, x) : x;
}

Value sign(Value x) { return select(x > 0, 1, select(x < 0, -1, select(x == 0, 0, x))); }

Value floor(Value x) { return x.is_float() ? emit(Primitive::floor, x) : x; }
Value ceil(Value x) { return x.is_float() ? emit(Primitive::ceil, x) : x; }
Value trunc(Value x) { return x.is_float() ? emit(Primitive::trunc, x) : x; }
Value round(Value x) { return x.is_float() ? emit(Primitive::round, x) : x; }

Value round_away(Value x) {
  if (!x.is_float()) return x;
  const Value whole = trunc(x);
  return select(abs(x - whole) >= 0.5, whole + sign(x), whole);
}

}  // namespace fusewise::ops
