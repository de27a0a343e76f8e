#include <fusewise/fills.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/scans.hpp>

#include "api/indexing.hpp"
#include "api/reductions.hpp"
#include "core/fail.hpp"

namespace fusewise {
namespace {

using ops::Reducer;
using MaybeAxis = std::optional<std::int64_t>;

/// The operand and the axis of one call.
class Scan {
 public:
  /// As in NumPy, a number counts as a vector.
  Scan(std::string_view operation, const Expr& x, MaybeAxis axis)
      : x_(x.ndim() == 0 ? reshape_node(x, {1}) : x),
        axis_(normalize_axis(operation, axis.value_or(0), x_.ndim())) {
    if (axis || x.ndim() <= 1) return;
    fail<ValueError>("{}: shape {} has several axes. Pass an axis, or flatten it with reshape.",
                     operation, to_string(x.shape()));
  }

  Expr by(Reducer reducer) const {
    // Like any computed value, a NaN becomes the canonical one.
    if (x_.shape()[axis_] <= 1 || x_.size() == 0)
      return kind_of(x_.dtype()) >= Kind::floating ? +x_ : x_;
    return make_node(Node::Scan{reducer, axis_}, x_.dtype(), x_.shape(), {x_});
  }

  Expr after(int initial, const Expr& totals) const {
    const Shape shape = with_extent(x_.shape(), axis_, 1);
    return concat_node(std::array{full(shape, initial, {x_.dtype(), x_.device()}), totals}, axis_);
  }

 private:
  Expr x_;
  std::size_t axis_;
};

Expr totals(std::string_view operation, Reducer reducer, const Expr& x, MaybeAxis axis,
            const CumulativeOptions& options) {
  const Scan scan(operation, converted(x, total_dtype(operation, x.dtype(), options.dtype)), axis);
  const Expr result = scan.by(reducer);
  return options.include_initial ? scan.after(reducer == Reducer::prod ? 1 : 0, result) : result;
}

Expr extremes(std::string_view operation, Reducer reducer, const Expr& x, MaybeAxis axis) {
  refuse_complex(operation, x);
  return Scan(operation, converted(x, read_dtype(x.dtype())), axis).by(reducer);
}

}  // namespace

Expr cumulative_sum(const Expr& x, MaybeAxis axis, const CumulativeOptions& options) {
  return totals("cumulative_sum", Reducer::sum, x, axis, options);
}

Expr cumulative_prod(const Expr& x, MaybeAxis axis, const CumulativeOptions& options) {
  return totals("cumulative_prod", Reducer::prod, x, axis, options);
}

Expr cumulative_max(const Expr& x, MaybeAxis axis) {
  return extremes("cumulative_max", Reducer::max, x, axis);
}

Expr cumulative_min(const Expr& x, MaybeAxis axis) {
  return extremes("cumulative_min", Reducer::min, x, axis);
}

Expr cumulative_logsumexp(const Expr& x, MaybeAxis axis) {
  return extremes("cumulative_logsumexp", Reducer::logaddexp, as_floating(x), axis);
}

}  // namespace fusewise
