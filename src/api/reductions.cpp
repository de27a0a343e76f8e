#include "api/reductions.hpp"

#include <bit>
#include <fusewise/fills.hpp>
#include <fusewise/operations.hpp>

#include "core/fail.hpp"
#include "graph/node.hpp"
#include "graph/promotion.hpp"
#include "ops/rescaling.hpp"

namespace fusewise {
namespace {

using ops::Fold;

constexpr std::int64_t max_unrolled = 16;

/// A 16-bit float that has the dtype already stays unrounded.
Expr converted(const Expr& x, DType dtype) {
  return x.dtype() == dtype && !node_of(x).is_weak ? x : astype(x, dtype);
}

/// The same as `reduce_node`, but element-wise.
Expr unrolled(const Expr& x, Fold fold, std::size_t axis, std::int64_t first, std::int64_t count) {
  if (count == 1) return view_node(x, View::range(x.shape(), axis, first, 1));
  const auto half =
      static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(count - 1)));
  const std::array halves{unrolled(x, fold, axis, first, half),
                          unrolled(x, fold, axis, first + half, count - half)};
  const DType held = traits(x.dtype()).compute;
  return compute_node({&ops::combine_definition, static_cast<std::uint32_t>(fold), {held, held}},
                      x.dtype(), halves);
}

/// One axis at a time: the longest first, and of equal ones the last. The axes stay.
Expr fold_axes(Expr x, Fold fold, const Reduction& reduction) {
  if (reduction.count == 0) {
    if (fold == Fold::sum || fold == Fold::prod) {
      return full(reduction.kept_shape, fold == Fold::prod ? 1 : 0, {x.dtype(), x.device()});
    }
    fail<ValueError>("{}: shape {} has no elements along the reduced axes, so there is no result.",
                     reduction.operation, to_string(x.shape()));
  }
  // Like any computed value, a NaN becomes the canonical one.
  if (reduction.count == 1) return kind_of(x.dtype()) >= Kind::floating ? +x : x;
  // A kernel for each of several tiny axes would store nearly as much as it read.
  const bool unrolls = reduction.count <= max_unrolled &&
                       std::ranges::max(reduction.reduced_shape) < reduction.count;
  for (Shape left = reduction.reduced_shape; element_count(left) > 1;) {
    std::size_t longest = 0;
    for (std::size_t axis = 1; axis < left.size(); ++axis) {
      if (left[axis] >= left[longest]) longest = axis;
    }
    x = unrolls ? unrolled(x, fold, longest, 0, left[longest]) : reduce_node(x, fold, longest);
    left[longest] = 1;
  }
  return x;
}

DType total_dtype(std::string_view operation, DType dtype, std::optional<DType> chosen) {
  if (chosen && (chosen == bool_ || read_dtype(*chosen) != chosen)) {
    fail<TypeError>("{}: cannot accumulate in {}. Convert the result with astype.", operation,
                    to_string(*chosen));
  }
  if (chosen) return *chosen;
  dtype = read_dtype(dtype);
  if (kind_of(dtype) >= Kind::floating) return dtype;
  return dtype == bool_ || traits(dtype).is_signed ? int64 : uint64;
}

Expr total(Fold fold, const Expr& x, const ReducedAxes& axis, const SumOptions& options) {
  const Reduction reduction(ops::to_string(fold), x, axis);
  const DType dtype = total_dtype(reduction.operation, x.dtype(), options.dtype);
  return reduction.finish(fold_axes(converted(x, dtype), fold, reduction), options.keepdims);
}

void refuse_complex(std::string_view operation, const Expr& x) {
  if (!is_complex(x.dtype())) return;
  fail<TypeError>("{}: {} has no order. Take abs(x) or real(x) first.", operation,
                  to_string(x.dtype()));
}

Expr extreme(Fold fold, const Expr& x, const ReducedAxes& axis, ReduceOptions options) {
  const Reduction reduction(ops::to_string(fold), x, axis);
  refuse_complex(reduction.operation, x);
  return reduction.finish(fold_axes(converted(x, read_dtype(x.dtype())), fold, reduction),
                          options.keepdims);
}

Expr position_of_extreme(std::string_view operation, std::uint32_t order, const Expr& x,
                         const ReducedAxes& axis, ReduceOptions options) {
  const Reduction reduction(operation, x, axis);
  refuse_complex(operation, x);
  const bool is_narrow = bit_width(x.dtype()) <= 32 && reduction.count <= std::int64_t{1} << 32;
  const DType rank = is_narrow ? uint64 : complex128;
  const std::array operands{x, index_node(reduction.reduced_shape, x.device())};
  const Expr ranks = compute_node(
      {&ops::rank_definition, order, {traits(x.dtype()).compute, int64}}, rank, operands);
  const Expr best = fold_axes(ranks, Fold::max, reduction);
  return reduction.finish(compute_node({&ops::position_definition, 0, {rank}}, int64, {&best, 1}),
                          options.keepdims);
}

Expr truth(std::string_view operation, Fold fold, const Expr& x, const ReducedAxes& axis,
           ReduceOptions options) {
  const Reduction reduction(operation, x, axis);
  return reduction.finish(reduction.count == 0
                              ? full(reduction.kept_shape, fold == Fold::min, {bool_, x.device()})
                              : fold_axes(astype(x, bool_), fold, reduction),
                          options.keepdims);
}

/// The elements that lie `halves` halves of the way along each reduced axis.
Expr sample(const Expr& x, const Reduction& reduction, std::int64_t halves) {
  View view = View::identity(reduction.kept_shape);
  for (std::size_t axis = 0; axis < x.ndim(); ++axis) {
    if (reduction.axes[axis]) view.sources[axis].start = (x.shape()[axis] - 1) * halves / 2;
  }
  return view_node(x, view);
}

/// The median of three samples. An outlier would cost digits that only narrow dtypes can spare.
Expr typical_element(const Expr& x, const Reduction& reduction) {
  const Expr middle = sample(x, reduction, 1), last = sample(x, reduction, 2);
  return clip(sample(x, reduction, 0), minimum(middle, last), maximum(middle, last));
}

/// The sum of the squared deviations from the mean, given those from any origin, in one pass.
Expr scatter(const Expr& deviations, const Expr& squares, const Reduction& reduction) {
  const Expr first = fold_axes(deviations, Fold::sum, reduction);
  const Expr excess = first * (first / static_cast<double>(reduction.count));
  return maximum(fold_axes(squares, Fold::sum, reduction) - excess, 0);
}

/// The sum of the squared deviations from the mean in float64, times `scale` squared.
struct Scatter {
  Expr total;
  std::optional<Expr> scale = {};
};

/// Their squares are far from the ends of float64's range.
Scatter scatter_of_integers_or_narrow_floats(std::span<const Expr> parts,
                                             const Reduction& reduction) {
  std::optional<Expr> total;
  for (const Expr& part : parts) {
    const Expr wide = astype(node_of(part).widened ? astype(part, float32) : part, float64);
    const Expr deviations = bit_width(part.dtype()) == 64
                                ? integer_deviation(part, typical_element(part, reduction))
                                : wide - sample(wide, reduction, 0);
    const Expr own = scatter(deviations, deviations * deviations, reduction);
    total = total ? *total + own : own;
  }
  return {total.value()};
}

Scatter scatter_of_float64(std::span<const Expr> parts, const Reduction& reduction) {
  std::vector<Expr> origins;
  std::optional<Expr> usual, centre, rescaled;
  for (const Expr& part : parts) {
    const Expr& origin = origins.emplace_back(typical_element(part, reduction));
    const Expr deviations = part - origin;
    const Expr own = scatter(deviations, deviations * deviations, reduction);
    usual = usual ? *usual + own : own;
    centre = centre ? minimum(abs(*centre), abs(origin)) : origin;
  }
  const Expr scale = rescale(usual.value(), centre.value()), is_needed = scale != 1;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Expr scaled = deviation(parts[i], origins[i], scale);
    const Expr own =
        scatter(if_needed(is_needed, scaled), if_needed(is_needed, scaled * scaled), reduction);
    rescaled = rescaled ? *rescaled + own : own;
  }
  return {where_rarely(is_needed, rescaled.value(), *usual), scale};
}

Expr spread(std::string_view operation, bool takes_root, const Expr& x, const ReducedAxes& axis,
            VarianceOptions options) {
  const Reduction reduction(operation, x, axis);
  const DType dtype = real_dtype(to_floating(read_dtype(x.dtype())));
  const double divisor = static_cast<double>(reduction.count) - options.correction;
  if (reduction.count == 0 || !(divisor > 0)) {
    const double undefined = std::numeric_limits<double>::quiet_NaN();
    return reduction.finish(full(reduction.kept_shape, undefined, {dtype, x.device()}),
                            options.keepdims);
  }
  const Expr values = converted(x, read_dtype(x.dtype()));
  const std::vector parts =
      is_complex(x.dtype()) ? std::vector{real(values), imag(values)} : std::vector{values};
  const auto [total, scale] = real_dtype(x.dtype()) == float64
                                  ? scatter_of_float64(parts, reduction)
                                  : scatter_of_integers_or_narrow_floats(parts, reduction);
  Expr result = takes_root ? sqrt(total / divisor) : total / divisor;
  if (scale) result = takes_root ? result / *scale : result / *scale / *scale;
  return reduction.finish(promote_to(result, dtype), options.keepdims);
}

/// The sum of integers as the nearest float64, whatever their own dtype can hold.
Expr sum_of_integers(const Expr& x, const Reduction& reduction) {
  const auto sum_in = [&](DType dtype, const Expr& terms) {
    return fold_axes(converted(terms, dtype), Fold::sum, reduction);
  };
  const auto count_bits =
      static_cast<int>(std::bit_width(static_cast<std::uint64_t>(reduction.count)));
  const int bits = (x.dtype() == bool_ ? 1 : bit_width(x.dtype())) + count_bits;
  if (bits < 64) return astype(sum_in(bits < 32 ? int32 : int64, x), float64);

  constexpr std::int64_t low_half = UINT32_MAX;
  const Expr whole = converted(x, x.dtype() == uint64 ? uint64 : int64);
  const DType half = count_bits < 32 ? int64 : float64;
  const Expr high = sum_in(half, whole >> 32), low = sum_in(half, whole & low_half);
  if (half == float64) return high * 0x1p32 + low;
  // With the carry moved up, the low half is not rounded before they meet.
  return astype(high + (low >> 32), float64) * 0x1p32 + astype(low & low_half, float64);
}

}  // namespace

Reduction::Reduction(std::string_view name, const Expr& x, const ReducedAxes& axis)
    : operation(name),
      axes(axis.axes ? axis_set(name, *axis.axes, x.ndim()) : AxisSet((1U << x.ndim()) - 1)),
      kept_shape(x.shape()),
      reduced_shape(x.shape()) {
  for (std::size_t i = 0; i < x.ndim(); ++i) (axes[i] ? kept_shape : reduced_shape)[i] = 1;
  count = element_count(reduced_shape);
}

Expr Reduction::finish(const Expr& kept, bool keepdims) const {
  return keepdims ? kept : view_node(kept, View::without(kept_shape, axes));
}

Expr as_floating(const Expr& x) { return converted(x, to_floating(read_dtype(x.dtype()))); }

Expr integer_deviation(const Expr& x, const Expr& origin) {
  if (bit_width(x.dtype()) < 64) return astype(x, float64) - astype(origin, float64);
  const Expr distance = astype(astype(maximum(x, origin) - minimum(x, origin), uint64), float64);
  return where(x < origin, -distance, distance);
}

Expr rescale(const Expr& mean_square, const Expr& centre) {
  const DType dtype = mean_square.dtype();
  return compute_node({&ops::rescale_definition, 0, {dtype, dtype}}, dtype,
                      std::array{mean_square, centre});
}

Expr where_rarely(const Expr& is_rare, const Expr& rare, const Expr& usual) {
  const DType dtype = usual.dtype();
  return compute_node({&ops::where_rarely_definition, 0, {bool_, dtype, dtype}}, dtype,
                      std::array{is_rare, rare, usual});
}

Expr if_needed(const Expr& is_needed, const Expr& x) {
  return compute_node({&ops::if_needed_definition, 0, {bool_, x.dtype()}}, x.dtype(),
                      std::array{is_needed, x});
}

Expr deviation(const Expr& x, const Expr& centre, const Expr& scale) {
  const DType dtype = x.dtype();
  return compute_node({&ops::deviation_definition, 0, {dtype, dtype, dtype}}, dtype,
                      std::array{x, centre, scale});
}

Expr sum(const Expr& x, const ReducedAxes& axis, const SumOptions& options) {
  return total(Fold::sum, x, axis, options);
}

Expr prod(const Expr& x, const ReducedAxes& axis, const SumOptions& options) {
  return total(Fold::prod, x, axis, options);
}

Expr mean(const Expr& x, const ReducedAxes& axis, ReduceOptions options) {
  const Reduction reduction("mean", x, axis);
  const auto count = static_cast<double>(reduction.count);
  const Expr means =
      kind_of(x.dtype()) >= Kind::floating
          ? fold_axes(as_floating(x), Fold::sum, reduction) / count
          : astype(sum_of_integers(x, reduction) / count, to_floating(read_dtype(x.dtype())));
  return reduction.finish(means, options.keepdims);
}

Expr var(const Expr& x, const ReducedAxes& axis, VarianceOptions options) {
  return spread("var", false, x, axis, options);
}

Expr stddev(const Expr& x, const ReducedAxes& axis, VarianceOptions options) {
  return spread("std", true, x, axis, options);
}

Expr min(const Expr& x, const ReducedAxes& axis, ReduceOptions options) {
  return extreme(Fold::min, x, axis, options);
}

Expr max(const Expr& x, const ReducedAxes& axis, ReduceOptions options) {
  return extreme(Fold::max, x, axis, options);
}

Expr argmin(const Expr& x, const ReducedAxes& axis, ReduceOptions options) {
  return position_of_extreme("argmin", ops::rank_least_first, x, axis, options);
}

Expr argmax(const Expr& x, const ReducedAxes& axis, ReduceOptions options) {
  return position_of_extreme("argmax", 0, x, axis, options);
}

Expr any(const Expr& x, const ReducedAxes& axis, ReduceOptions options) {
  return truth("any", Fold::max, x, axis, options);
}

Expr all(const Expr& x, const ReducedAxes& axis, ReduceOptions options) {
  return truth("all", Fold::min, x, axis, options);
}

}  // namespace fusewise
