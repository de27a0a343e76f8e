// Softmax and the norms. They are ordinary expressions: the planner finds their row programs.
#include <fusewise/fills.hpp>
#include <fusewise/operations.hpp>

#include "api/reductions.hpp"
#include "core/dtype_traits.hpp"
#include "core/fail.hpp"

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

  Expr of(const Expr& x) const { return reshape(as_real(operation_, x), shape_); }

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

Expr over_root_mean_square(const Expr& x, const Expr& eps) {
  return x * rsqrt(mean(x * x, -1, keep) + (eps.ndim() == 0 ? weak(eps) : eps));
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
  const Expr shift = where(isfinite(greatest), greatest, 0);
  return reduction.finish(shift + log(sum(exp(values - shift), axis, {.keepdims = true})),
                          options.keepdims);
}

Expr layer_norm(const Expr& x, const Shape& normalized_shape, const std::optional<Expr>& weight,
                const std::optional<Expr>& bias, const Expr& eps) {
  const Rows rows("layer_norm", x, normalized_shape);
  const Expr values = rows.of(x);
  Expr y = over_root_mean_square(values - mean(values, -1, keep), eps);
  if (weight) y = y * rows.parameter("weight", *weight);
  if (bias) y = y + rows.parameter("bias", *bias);
  return reshape(y, x.shape());
}

Expr rms_norm(const Expr& x, const Shape& normalized_shape, const std::optional<Expr>& weight,
              const std::optional<Expr>& eps) {
  const Rows rows("rms_norm", x, normalized_shape);
  const Expr values = rows.of(x);
  Expr y =
      over_root_mean_square(values, eps.value_or(values.dtype() == float64 ? 0x1p-52 : 0x1p-23));
  if (weight) y = y * rows.parameter("weight", *weight);
  return reshape(y, x.shape());
}

}  // namespace fusewise
