// Softmax and the norms. They are ordinary expressions: the planner finds their row programs.
#include <bit>
#include <fusewise/fills.hpp>
#include <fusewise/operations.hpp>

#include "api/reductions.hpp"
#include "core/dtype_traits.hpp"
#include "core/fail.hpp"
#include "graph/node.hpp"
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

/// `x` less its greatest element along `axis`, so that no exponential overflows.
Expr shifted(std::string_view operation, const Expr& x, std::int64_t axis) {
  const Expr values = as_real(operation, x);
  return Reduction(operation, x, axis).count == 0 ? values : values - max(values, axis, keep);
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

/// A float in the dtype that it is computed in, so that comparisons see it unrounded.
Expr computed(const Expr& x) { return is_half(x.dtype()) ? promote_to(x, float32) : x; }

Expr scaled_eps(const Expr& eps, const Expr& scale) {
  const DType dtype = scale.dtype();
  return compute_node({&ops::scaled_eps_definition, 0, {dtype, dtype}}, dtype,
                      std::array{eps, scale});
}

Expr with_dtype(const Expr& y, DType dtype) {
  return y.dtype() == dtype ? y : promote_to(y, dtype);
}

/// It does not change the result's dtype.
Expr as_eps(const Expr& eps, DType dtype) {
  return eps.ndim() == 0 ? weak(eps) : astype(eps, traits(dtype).compute);
}

/// `x / sqrt(mean(x * x) + eps)`, for float32 or float64.
Expr over_root_mean_square(const Expr& x, const Expr& eps) {
  const Expr usual = mean(x * x, -1, keep) + eps;
  const Expr scale = rescale(usual, 0), is_needed = scale != 1;
  const Expr scaled = deviation(x, 0, scale);
  const Expr rescaled = mean(if_needed(is_needed, scaled * scaled), -1, keep);
  return where_rarely(is_needed, scaled * rsqrt(rescaled + scaled_eps(eps, scale)),
                      x * rsqrt(usual));
}

/// `standardized`, for rows whose sums leave the range of their dtype, or that hardly vary.
Expr standardized_with_care(const Expr& x, const Expr& eps, const Expr& scale,
                            const Expr& is_needed) {
  // Scaling by a power of two changes no digit, and keeps the sum finite.
  const auto count = static_cast<std::uint64_t>(x.shape().back());
  const double shrink = 1 / static_cast<double>(std::bit_ceil(count));
  const Expr centre = sum(if_needed(is_needed, x * shrink), -1, {.keepdims = true}) /
                      (static_cast<double>(count) * shrink);
  const Expr scaled = deviation(x, centre, scale);
  const Expr error = mean(if_needed(is_needed, scaled), -1, keep);
  const Expr squares = mean(if_needed(is_needed, scaled * scaled), -1, keep);
  return (scaled - error) * rsqrt(maximum(squares - error * error, 0) + scaled_eps(eps, scale));
}

/// `(x - mean(x)) / sqrt(var(x) + eps)`, for float32 or float64.
Expr standardized(const Expr& x, const Expr& eps) {
  const Expr centre = mean(x, -1, keep), centred = x - centre;
  const Expr variance = mean(centred * centred, -1, keep);
  const Expr usual = variance + eps, scale = rescale(usual, centre);
  // In a row that hardly varies, the centre's own error is no longer small beside the deviations.
  const Expr is_flat = (variance <= centre * centre * 0x1p-20) & (centre != 0);
  const Expr is_needed = (scale != 1) | is_flat;
  return where_rarely(is_needed, standardized_with_care(x, eps, scale, is_needed),
                      centred * rsqrt(usual));
}

}  // namespace

Expr softmax(const Expr& x, std::int64_t axis) {
  const Expr powers = exp(shifted("softmax", x, axis));
  return powers * reciprocal(sum(powers, axis, {.keepdims = true}));
}

Expr log_softmax(const Expr& x, std::int64_t axis) {
  const Expr lowered = shifted("log_softmax", x, axis);
  return lowered - log(sum(exp(lowered), axis, {.keepdims = true}));
}

Expr logsumexp(const Expr& x, const ReducedAxes& axis, ReduceOptions options) {
  const Reduction reduction("logsumexp", x, axis);
  const Expr values = as_real(reduction.operation, x);
  const Expr greatest = reduction.count == 0 ? zeros(reduction.kept_shape, {values.dtype()})
                                             : max(values, axis, keep);
  const Expr shift = where(isfinite(computed(greatest)), greatest, 0);
  return reduction.finish(shift + log(sum(exp(values - shift), axis, {.keepdims = true})),
                          options.keepdims);
}

Expr layer_norm(const Expr& x, const Shape& normalized_shape, const std::optional<Expr>& weight,
                const std::optional<Expr>& bias, const Expr& eps) {
  const Rows rows("layer_norm", x, normalized_shape);
  Expr values = rows.of(x);
  const DType dtype = as_real("layer_norm", values).dtype();
  if (kind_of(x.dtype()) == Kind::integer && bit_width(x.dtype()) >= 32 && x.size() > 0) {
    values = astype(integer_deviation(values, slice(values, -1, {0, 1})), dtype);
  }
  Expr y = with_dtype(standardized(computed(as_floating(values)), as_eps(eps, dtype)), dtype);
  if (weight) y = y * rows.parameter("weight", *weight);
  if (bias) y = y + rows.parameter("bias", *bias);
  return reshape(y, x.shape());
}

Expr rms_norm(const Expr& x, const Shape& normalized_shape, const std::optional<Expr>& weight,
              const std::optional<Expr>& eps) {
  const Rows rows("rms_norm", x, normalized_shape);
  const Expr values = as_real("rms_norm", rows.of(x));
  const DType dtype = values.dtype();
  const Expr added = as_eps(eps.value_or(dtype == float64 ? 0x1p-52 : 0x1p-23), dtype);
  Expr y = with_dtype(over_root_mean_square(computed(values), added), dtype);
  if (weight) y = y * rows.parameter("weight", *weight);
  return reshape(y, x.shape());
}

}  // namespace fusewise
