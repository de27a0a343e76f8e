// The sigmoid, the activations of the form x * gate(x), and their gradients.
//
// Each gate has gate(x) = 1 - gate(-x). So only its tail, at -|x|, is computed: that has a small
// relative error everywhere, and x * gate(x) = max(x, 0) - |x| * gate(-|x|).

#include "ops/coefficients.hpp"
#include "ops/definitions.hpp"
#include "ops/error_functions.hpp"
#include "ops/exponential.hpp"
#include "ops/fast.hpp"
#include "ops/floats.hpp"

namespace fusewise::ops {
namespace {

/// `sigmoid(-a)` with headroom.
Value sigmoid_tail(Wide a) {
  const Value decay = exp_with_headroom(-a);
  const Value sum = fma(decay, two_to(-headroom(decay)), 1);
  // The second rounding is affordable only in float32, where every input has been tried.
  return sum.type() == float32 ? decay * moderate_reciprocal(sum) : decay / sum;
}

/// `sigmoid(-v)` is `decay / sum`. The headroom cancels in that quotient.
struct Tail {
  explicit Tail(Wide v) {
    const Exponential power(-v, headroom(v.high));
    decay = add_to_exponent(power.fraction(), power.exponent.as_integer);
    sum = decay + two_to(headroom(v.high));
  }

  Value decay;
  Value sum;
};

/// `x * sigmoid(v(x))`, from `a`, which is |x| clamped, and v(a). Only `a` brings a NaN along.
Value sigmoid_gated(Value x, Value a, Wide v) {
  const auto [decay, sum] = Tail(v);
  const Value ramp = at_least(x, -0.0);
  return x.type() == float32 ? fma(a * decay, -moderate_reciprocal(sum), ramp)
                             : ramp - a * decay / sum;
}

Value sigmoid_magnitude(Value x) { return at_most(abs(x), exp_limit(x)); }
Value sigmoid_by_tail(Value x) { return reflected(x, sigmoid_tail({sigmoid_magnitude(x)})); }

/// The plain formula, with the denominator scaled down so that it cannot overflow. Its roundings
/// are affordable only in float32.
Value sigmoid_float32(Value x) {
  const Exponential power({at_most(at_least(-x, -precision(x)), exp_limit(x))});
  const Value scale = power_of_two(power.exponent.as_integer - headroom(x));
  return without_headroom(moderate_reciprocal(fma(power.fraction(), scale, two_to(-headroom(x)))));
}

/// The derivative of `x * sigmoid(v(x))`, where `stretch` is `a v'(a)`. A backward pass needs the
/// function too, and the two then share their exponential and their reciprocal.
Value sigmoid_gate_slope(Value x, Wide v, Value stretch) {
  if (x.type() != float32) {
    const Value tail = sigmoid_tail(v);
    return reflected(x, fma(tail * -stretch, 1 - without_headroom(tail), tail));
  }
  const auto [decay, sum] = Tail(v);
  const Value inverse = moderate_reciprocal(sum);
  const Value below = decay * fma(-stretch, inverse * two_to(headroom(x)), 1) * inverse;
  return select(x < 0, below, 1 - below);
}

/// Past this magnitude the tail underflows.
Value gelu_tanh_magnitude(Value x) { return at_most(abs(x), x.type() == float32 ? 11 : 21.625); }

/// `Phi(-a)` with headroom in float32, as 2^(a slope(a) - 1): short enough for a GPU to run at
/// memory speed in 16 bits. The exponent reaches -157, so its slope needs more bits than a float
/// has. It is kept as a rounded straight line and a small remainder.
Value normal_tail_float32(Value a) {
  constexpr double steepness = -11.0 / 16;
  const Value line = fma(a, steepness, -0.75);
  // The first coefficient has few bits, which makes the subtraction exact.
  const Value line_error = fma(a, steepness, fits::gelu.for_float32.coefficients[0] - line);
  const Value remainder = fits::gelu(a, line_error);
  const Whole k = nearest_whole(a, line + remainder, headroom(a) - 1);
  const Value r = fma(a, remainder, fma(a, line, -k.as_float));
  return add_to_exponent(fma(fits::exp2(r), r, 1), k.as_integer);
}

/// The argument of the sigmoid in gelu's tanh form: `a (linear + cubic a^2)`.
Wide gelu_tanh_argument(Value a) {
  // Cut to few bits, the linear coefficient cancels exactly against the rounded slope.
  constexpr double linear_high = 1.595703125;
  constexpr double linear_low =
      (constants::gelu_linear.first - linear_high) + constants::gelu_linear.second;
  const Wide cubic = constants::gelu_cubic.wide(a.type()), squared = exact_product(a, a);
  const Value slope = fma(squared.high, cubic.high, linear_high);
  const Value rounding_error = fma(squared.high, cubic.high, linear_high - slope);
  const Value rest = fma(squared.low, cubic.high, fma(squared.high, cubic.low, linear_low));
  return Wide{a} * Wide{slope, rounding_error + rest};
}

}  // namespace

Value sigmoid(Value x) {
  if (fast::applies_to(x)) return fast::sigmoid(x);
  return x.type() == float32 ? sigmoid_float32(x) : sigmoid_by_tail(x);
}

Value silu(Value x) {
  if (fast::applies_to(x)) return fast::silu(x);
  const Value a = sigmoid_magnitude(x);
  return sigmoid_gated(x, a, {a});
}

Value gelu(Value x) {
  if (fast::applies_to(x)) return fast::gelu(x);
  const Value a = normal_magnitude(x);
  const Value tail =
      x.type() == float32 ? normal_tail_float32(a) : rounded_product(gaussian(a), mills_ratio(a));
  return fma(a * tail, -two_to(-headroom(x)), at_least(x, -0.0));
}

// (1 + tanh(u)) / 2 is sigmoid(2u).
Value gelu_tanh(Value x) {
  if (fast::applies_to(x)) return fast::gelu_tanh(x);
  const Value a = gelu_tanh_magnitude(x);
  return sigmoid_gated(x, a, gelu_tanh_argument(a));
}

Value softplus_grad(Value x, Value dy) { return dy * sigmoid_by_tail(x); }

Value silu_grad(Value x, Value dy) {
  const Value a = sigmoid_magnitude(x);
  return dy * sigmoid_gate_slope(x, {a}, a);
}

Value gelu_grad(Value x, Value dy) {
  const Value a = normal_magnitude(x);
  const Wide factor = mills_ratio(a) + Wide{-a} * constants::normal_peak.wide(x.type());
  return dy * reflected(x, rounded_product(gaussian(a), factor));
}

Value gelu_tanh_grad(Value x, Value dy) {
  const Value a = gelu_tanh_magnitude(x);
  const Wide v = gelu_tanh_argument(a);
  const Value stretch = fma(v.high, 3, fma(a, -2 * constants::gelu_linear.first, 3 * v.low));
  return dy * sigmoid_gate_slope(x, v, stretch);
}

}  // namespace fusewise::ops
