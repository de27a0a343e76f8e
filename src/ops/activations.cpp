// The activation functions of neural networks.

#include "ops/definitions.hpp"

namespace fusewise::ops {

Value relu(Value x) {
  return ir::has_native(ir::Primitive::maximum) ? maximum(x, 0) : select(x <= 0, 0, x);
}

Value relu6(Value x) { return select(x > 6, 6, relu(x)); }

Value leaky_relu(Value x, Value negative_slope) {
  // A zero slope gives relu's limit at -inf, not NaN.
  const Value below = select((negative_slope == 0) & (x < 0), -1, x) * negative_slope;
  return select(x > 0, x, below);
}

}  // namespace fusewise::ops
