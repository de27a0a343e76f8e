// The activation functions of neural networks, but for the symmetric gates in gates.cpp.

#include "ops/coefficients.hpp"
#include "ops/definitions.hpp"
#include "ops/exponential.hpp"
#include "ops/floats.hpp"
#include "ops/logarithm.hpp"

namespace fusewise::ops {
namespace {

/// `log(1 + exp(-a))`, for `a` from 0 up.
Value softplus_tail(Wide a) { return finite_log1p({exp(-a)}); }

}  // namespace

Value relu(Value x) {
  return ir::has_native(ir::Primitive::maximum) ? maximum(x, 0) : select(x <= 0, 0, x);
}

Value relu6(Value x) { return select(x > 6, 6, relu(x)); }

Value leaky_relu(Value x, Value negative_slope) {
  // A zero slope gives relu's limit at -inf, not NaN.
  const Value below = select((negative_slope == 0) & (x < 0), -1, x) * negative_slope;
  return select(x > 0, x, below);
}

Value elu(Value x, Value alpha) { return select(x > 0, x, alpha * expm1(x)); }

Value celu(Value x, Value alpha) {
  const Value ratio = x / alpha;
  const Value inverse = at_most(1 / alpha, two_to(x.format().bias()));
  const Value curved = alpha * expm1(Wide{ratio, fma(-ratio, alpha, x) * inverse});
  // A tiny ratio may have lost bits to underflow, and leaves `x` as it is anyway.
  return select((x > 0) | (abs(ratio) < two_to(-precision(x))), x, curved);
}

Value selu(Value x) {
  return select(x > 0, x * constants::selu_slope.first, expm1(x) * constants::selu_depth.first);
}

Value hard_sigmoid(Value x) { return relu6(x + 3) * (1.0 / 6); }
Value hard_swish(Value x) { return at_least(x, -3) * hard_sigmoid(x); }

Value softsign(Value x) {
  const Value bounded = at_most_magnitude(x, 0x1p60);
  return bounded / (1 + abs(bounded));
}

Value softplus(Value x) { return at_least(x, -0.0) + softplus_tail({abs(x)}); }
Value log_sigmoid(Value x) { return -softplus(-x); }

Value logaddexp(Value x, Value y) {
  const Value larger = maximum(x, y);
  const Value sum = larger + softplus_tail(exact_sum(larger, -minimum(x, y)));
  return select(isfinite(larger), sum, larger);
}

// tanh(softplus(x)) is n / (n + 2), where n = exp(x) (exp(x) + 2).
Value mish(Value x) {
  constexpr double saturation = 20;
  const Value bounded = at_most(at_least(x, -exp_limit(x)), saturation);
  const Value power = exp_with_headroom({bounded});
  const Value n = fma(power, without_headroom(power), 2 * power);
  const Wide gate = Wide{n} / exact_sum(without_headroom(n), 2);
  return select((x > saturation) | (x == 0), x, without_headroom(rounded_product(bounded, gate)));
}

Value relu_grad(Value x, Value dy) { return select(x > 0, dy, 0); }
Value sigmoid_grad(Value s, Value dy) { return fma(-s, s, s) * dy; }
Value tanh_grad(Value t, Value dy) { return fma(-t, t, 1) * dy; }

}  // namespace fusewise::ops
