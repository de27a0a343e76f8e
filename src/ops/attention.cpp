#include "ops/attention.hpp"

#include "ops/coefficients.hpp"
#include "ops/definitions.hpp"
#include "ops/fast.hpp"
#include "ops/floats.hpp"

namespace fusewise::ops {

Value attention_weight(Value x, DType dtype) {
  if (fast::applies_to(x)) return fast::exp2(x);
  const int bias = x.format().bias();
  const Value bounded = at_least(x, -bias);
  const Whole exponent = nearest_whole(bounded, 1, bias);
  const Value rest = bounded - exponent.as_float;
  const Polynomial& slope = is_half(dtype) ? fits::exp2_for_halves : fits::exp2;
  return fma(slope(rest), rest, 1) *
         reinterpret(exponent.as_integer << x.format().fraction_bits, x.type());
}

Value attention_output(Value sum, Value weights, DType dtype) {
  const Value plain = sum + (sum - sum), divisor = select(weights == 0, 1, weights);
  return is_half(dtype) ? plain * moderate_reciprocal(divisor) : plain / divisor;
}

Value attention_lse(Value reference, Value weights) {
  return select(weights == 0, -infinity, reference + log(weights));
}

}  // namespace fusewise::ops
