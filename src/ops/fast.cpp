#include "ops/fast.hpp"

#include "ops/coefficients.hpp"
#include "ops/definitions.hpp"
#include "ops/floats.hpp"

namespace fusewise::ops::fast {
namespace {

using ir::Primitive;

constexpr double log2_e = constants::log2_e.first;

/// `1 / (1 + 2^exponent)`.
Value logistic(Value exponent) {
  return emit(Primitive::approximate_reciprocal, 1 + fast::exp2(exponent));
}

/// `x * gate`, for a gate that is zero far below zero: -inf gives -0.
Value gated(Value x, Value gate) { return at_least(x, -128) * gate; }

}  // namespace

bool applies_to(Value x) {
  return x.type() == float32 && ir::has_native(Primitive::approximate_exp2);
}

Value exp(Value x) { return fast::exp2(x * log2_e); }
Value exp2(Value x) { return emit(Primitive::approximate_exp2, x); }
Value log(Value x) { return fast::log2(x) * constants::ln2.first; }
Value log2(Value x) { return emit(Primitive::approximate_log2, x); }
Value rsqrt(Value x) { return emit(Primitive::approximate_rsqrt, x); }
Value tanh(Value x) { return emit(Primitive::approximate_tanh, x); }
Value sigmoid(Value x) { return logistic(x * -log2_e); }
Value silu(Value x) { return gated(x, fast::sigmoid(x)); }

Value gelu(Value x) {
  const Value a = at_most(abs(x), 14.5);
  return fma(-a, fast::exp2(fma(a, fits::fast_gelu(a), -1)), at_least(x, -0.0));
}

Value gelu_tanh(Value x) {
  const Value slope =
      fma(x * x, -log2_e * constants::gelu_cubic.first, -log2_e * constants::gelu_linear.first);
  return gated(x, logistic(x * slope));
}

}  // namespace fusewise::ops::fast
