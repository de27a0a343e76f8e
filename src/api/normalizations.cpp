// Softmax and the norms. Each is a composite, whose formula fuses like any other.

#include <bit>
#include <fusewise/fills.hpp>
#include <fusewise/operations.hpp>

#include "api/reductions.hpp"
#include "core/dtype_traits.hpp"
#include "core/fail.hpp"
#include "graph/backward.hpp"
#include "ops/exp_parts.hpp"
#include "ops/exponential.hpp"
#include "ops/rescaling.hpp"

namespace fusewise {
namespace {

constexpr ReduceOptions keep{.keepdims = true};

Expr as_real(std::string_view operation, const Expr& x) {
  if (is_complex(x.dtype())) {
    fail<TypeError>("{}: does not take {}. Take abs(x) or real(x) first.", operation,
                    to_string(x.dtype()));
  }
  return as_floating(x);
}

using Inputs = std::span<const Expr>;
using Definition = Node::Composite::Definition;

/// `x` less its greatest element, so that no exponential overflows.
Expr shifted(const Expr& x, const Axes& axes) { return x - max(x, axes, keep); }

Expr expand_softmax(Inputs inputs, const Node::Composite& composite) {
  const Axes axes = axis_list(composite.axes);
  const Expr powers = exp(shifted(inputs[0], axes));
  return powers * reciprocal(sum(powers, axes, {.keepdims = true}));
}

Expr expand_log_softmax(Inputs inputs, const Node::Composite& composite) {
  const Axes axes = axis_list(composite.axes);
  const Expr lowered = shifted(inputs[0], axes);
  return lowered - log(sum(exp(lowered), axes, {.keepdims = true}));
}

/// `exp` of a logarithm of a probability, which needs no test for overflow.
Expr decay(const Expr& x) {
  const DType dtype = traits(x.dtype()).compute;
  return compute_node({&ops::decay_definition, 0, {dtype}}, dtype, {x});
}

void differentiate_softmax(Backward& step) {
  const Axes axes = axis_list(step.composite().axes);
  const Expr &y = step.result(), g = as_computed(step.cotangent());
  step.pass_mixed(0, step.composite().axes,
                  step.guarded_rows(axes, y * (g - sum(g * y, axes, {.keepdims = true}))));
}

void differentiate_log_softmax(Backward& step) {
  const Axes axes = axis_list(step.composite().axes);
  const Expr g = as_computed(step.cotangent()), total = sum(g, axes, {.keepdims = true});
  step.pass_mixed(0, step.composite().axes, g - step.guarded(total, total * decay(step.result())));
}

Expr along_axis(const Definition& definition, const Expr& x, std::int64_t axis) {
  Expr values = as_real(definition.name, x);
  const Reduction reduction(definition.name, x, axis);
  if (reduction.count == 0) return values;
  return make_node(Node::Composite{&definition, reduction.axes}, values.dtype(), x.shape(),
                   {values});
}

/// Views the operands of a norm with its axes joined into one.
class Rows {
 public:
  Rows(std::string_view operation, const Expr& x, const Shape& normalized)
      : operation_(operation), normalized_(normalized), shape_(x.shape()) {
    if (normalized.size() > x.ndim() ||
        !std::equal(normalized.begin(), normalized.end(), x.shape().end() - normalized.size())) {
      fail<ValueError>("{}: shape {} does not end in the normalized shape {}.", operation,
                       to_string(x.shape()), to_string(normalized));
    }
    while (shape_.size() + normalized.size() > x.ndim()) shape_.pop_back();
    shape_.push_back(element_count(normalized));
  }

  Expr of(const Expr& x) const { return reshape(x, shape_); }

  Expr parameter(std::string_view name, const Expr& value) const {
    if (value.shape() != normalized_) {
      fail<ValueError>("{}: the {} has shape {}, not the normalized shape {}.", operation_, name,
                       to_string(value.shape()), to_string(normalized_));
    }
    return reshape(value, {shape_.back()});
  }

 private:
  std::string_view operation_;
  Shape normalized_;
  Shape shape_;
};

Expr expand_logsumexp(Inputs inputs, const Node::Composite& composite) {
  const Axes axes = axis_list(composite.axes);
  const Expr greatest = max(inputs[0], axes, keep);
  const DType dtype = traits(greatest.dtype()).compute;
  const auto apply = [&](const ops::Definition& definition, std::vector<Expr> operands) {
    return compute_node({&definition, 0, {dtype, dtype, dtype}}, dtype, std::move(operands));
  };
  const auto fraction = [&](const Expr& x) { return apply(ops::exp_fraction_definition, {x}); };
  const Expr powers =
      apply(ops::relative_power_definition,
            {apply(ops::exp_exponent_definition, {inputs[0]}), fraction(inputs[0]), greatest});
  const Expr total = sum(powers, axes, {.keepdims = true}) / fraction(greatest);
  const Expr result = where(abs(as_computed(greatest)) < ops::max_split_magnitude,
                            greatest + log(total), as_computed(greatest));
  return promote_to(result, greatest.dtype());
}

void differentiate_logsumexp(Backward& step) {
  const Expr y = as_computed(step.result()), g = as_computed(step.cotangent());
  // A row of -inf has no weight anywhere.
  step.pass(0, step.guarded(g, g * decay(step.input(0) - where(y == -INFINITY, 0, y))));
}

Expr scaled_eps(const Expr& eps, const Expr& scale) {
  const DType dtype = scale.dtype();
  return compute_node({&ops::scaled_eps_definition, 0, {dtype, dtype}}, dtype, {eps, scale});
}

Expr with_dtype(const Expr& y, DType dtype) {
  return y.dtype() == dtype ? y : promote_to(y, dtype);
}

/// It does not change the result's dtype.
Expr as_eps(const Expr& eps, DType dtype) {
  return eps.ndim() == 0 ? weak(eps) : astype(eps, traits(dtype).compute);
}

/// A statistic for the rows that need care. A kernel that saves it spends nothing on the others.
Expr only_if(const Expr& is_needed, const Expr& statistic) {
  return where_rarely(is_needed, statistic, 0);
}

/// Rows of float32 or float64, and the factor that normalises each.
struct Norm {
  Expr rows;
  Expr factor;
};

/// `x / sqrt(mean(x * x) + eps)`.
Norm root_mean_square(const Expr& x, const Expr& eps) {
  const Expr usual = mean(x * x, -1, keep) + eps;
  const Expr scale = rescale(usual, 0), is_needed = scale != 1;
  const Expr scaled = deviation(x, 0, scale);
  const Expr rescaled = mean(if_needed(is_needed, scaled * scaled), -1, keep);
  const Expr rare_factor = only_if(is_needed, rsqrt(rescaled + scaled_eps(eps, scale)));
  const Expr factor = rsqrt(usual);
  return {where_rarely(is_needed, scaled * rare_factor, x * factor),
          where_rarely(is_needed, scale * rare_factor, factor)};
}

/// A layer norm, for rows whose sums leave the range of their dtype, or that hardly vary.
Norm standardized_with_care(const Expr& x, const Expr& eps, const Expr& scale,
                            const Expr& is_needed) {
  // Scaling by a power of two changes no digit, and keeps the sum finite.
  const auto count = static_cast<std::uint64_t>(x.shape().back());
  const double shrink = 1 / static_cast<double>(std::bit_ceil(count));
  const Expr centre = sum(if_needed(is_needed, x * shrink), -1, {.keepdims = true}) /
                      (static_cast<double>(count) * shrink);
  const Expr scaled = deviation(x, only_if(is_needed, centre), scale);
  const Expr error = only_if(is_needed, mean(if_needed(is_needed, scaled), -1, keep));
  const Expr squares = mean(if_needed(is_needed, scaled * scaled), -1, keep);
  const Expr factor =
      only_if(is_needed, rsqrt(maximum(squares - error * error, 0) + scaled_eps(eps, scale)));
  return {(scaled - error) * factor, scale * factor};
}

/// `(x - mean(x)) / sqrt(var(x) + eps)`.
Norm standardized(const Expr& x, const Expr& eps) {
  const Expr centre = mean(x, -1, keep), centred = x - centre;
  const Expr variance = mean(centred * centred, -1, keep);
  const Expr usual = variance + eps, scale = rescale(usual, centre);
  // In a row that hardly varies, the centre's own error is no longer small beside the deviations.
  const Expr is_flat = (variance <= centre * centre * 0x1p-20) & (centre != 0);
  const Expr is_needed = (scale != 1) | is_flat;
  const Norm rare = standardized_with_care(x, eps, scale, is_needed);
  const Expr factor = rsqrt(usual);
  return {where_rarely(is_needed, rare.rows, centred * factor),
          where_rarely(is_needed, rare.factor, factor)};
}

template <auto norm>
Expr expand_norm(Inputs inputs, const Node::Composite& /*composite*/) {
  return norm(inputs[0], inputs[1]).rows;
}

template <auto norm>
void differentiate_norm(Backward& step) {
  const Expr &y = step.result(), &g = step.cotangent();
  const Expr factor = norm(step.input(0), step.input(1)).factor;
  const Expr along_y = mean(g * y, -1, keep);
  const Expr centred = norm == standardized ? g - mean(g, -1, keep) : g;
  step.pass(0, step.guarded_rows({-1}, (centred - y * along_y) * factor));
  step.pass(1, step.guarded_rows({-1}, along_y * factor * factor *
                                           (-0.5 * static_cast<double>(y.shape().back()))));
}

/// A norm of the last axis of floats, in their dtype.
Expr normalized(const Definition& definition, const Expr& values, const Expr& eps) {
  const Expr x = as_computed(values), added = as_eps(eps, values.dtype());
  const Node::Composite norm{&definition, AxisSet().set(x.ndim() - 1)};
  // Any other `eps` could change the result's type, and empty rows have no means.
  const bool is_plain = node_of(added).is_weak && !is_complex(added.dtype()) && x.size() > 0;
  return with_dtype(is_plain ? make_node(norm, x.dtype(), x.shape(), {x, added})
                             : definition.expand(std::array{x, added}, norm),
                    values.dtype());
}

}  // namespace

Expr softmax(const Expr& x, std::int64_t axis) {
  static constexpr Definition definition{"softmax", expand_softmax, differentiate_softmax};
  return along_axis(definition, x, axis);
}

Expr log_softmax(const Expr& x, std::int64_t axis) {
  static constexpr Definition definition{"log_softmax", expand_log_softmax,
                                         differentiate_log_softmax};
  return along_axis(definition, x, axis);
}

Expr logsumexp(const Expr& x, const ReducedAxes& axis, ReduceOptions options) {
  static constexpr Definition definition{"logsumexp", expand_logsumexp, differentiate_logsumexp};
  const Reduction reduction(definition.name, x, axis);
  const Expr values = as_real(definition.name, x);
  return reduction.finish(reduction.count == 0
                              ? log(zeros(reduction.kept_shape, {values.dtype(), x.device()}))
                              : make_node(Node::Composite{&definition, reduction.axes},
                                          values.dtype(), reduction.kept_shape, {values}),
                          options.keepdims);
}

Expr layer_norm(const Expr& x, const Shape& normalized_shape, const std::optional<Expr>& weight,
                const std::optional<Expr>& bias, const Expr& eps) {
  static constexpr Definition definition{"layer_norm", expand_norm<standardized>,
                                         differentiate_norm<standardized>};
  const Rows rows("layer_norm", x, normalized_shape);
  Expr values = rows.of(x);
  const DType dtype = as_real("layer_norm", values).dtype();
  if (kind_of(x.dtype()) == Kind::integer && bit_width(x.dtype()) >= 32 && x.size() > 0) {
    values = astype(integer_deviation(values, slice(values, -1, {0, 1})), dtype);
  }
  Expr y = normalized(definition, as_floating(values), eps);
  if (weight) y = y * rows.parameter("weight", *weight);
  if (bias) y = y + rows.parameter("bias", *bias);
  return reshape(y, x.shape());
}

Expr rms_norm(const Expr& x, const Shape& normalized_shape, const std::optional<Expr>& weight,
              const std::optional<Expr>& eps) {
  static constexpr Definition definition{"rms_norm", expand_norm<root_mean_square>,
                                         differentiate_norm<root_mean_square>};
  const Rows rows("rms_norm", x, normalized_shape);
  const Expr values = as_real("rms_norm", rows.of(x));
  Expr y =
      normalized(definition, values, eps.value_or(values.dtype() == float64 ? 0x1p-52 : 0x1p-23));
  if (weight) y = y * rows.parameter("weight", *weight);
  return reshape(y, x.shape());
}

}  // namespace fusewise
