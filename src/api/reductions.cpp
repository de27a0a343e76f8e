#include "api/reductions.hpp"

#include <bit>
#include <fusewise/fills.hpp>
#include <fusewise/operations.hpp>

#include "core/fail.hpp"
#include "graph/backward.hpp"
#include "graph/promotion.hpp"
#include "ops/rescaling.hpp"

namespace fusewise {
namespace {

using ops::Reducer;

[[noreturn]] void refuse_empty(const Expr& x, const Reduction& reduction) {
  fail<ValueError>("{}: shape {} has no elements along the reduced axes, so there is no result.",
                   reduction.operation, to_string(x.shape()));
}

/// The axes stay.
Expr reduce(const Expr& x, Reducer reducer, const Reduction& reduction) {
  if (reduction.count == 0) {
    if (reducer != Reducer::sum && reducer != Reducer::prod) refuse_empty(x, reduction);
    return full(reduction.kept_shape, reducer == Reducer::prod ? 1 : 0, {x.dtype(), x.device()});
  }
  // Like any computed value, a NaN becomes the canonical one.
  if (reduction.count == 1) return kind_of(x.dtype()) >= Kind::floating ? +x : x;
  return reduce_node(reducer, {x}, reduction.axes)[0];
}

Expr total(Reducer reducer, const Expr& x, const ReducedAxes& axis, const SumOptions& options) {
  const Reduction reduction(ops::to_string(reducer), x, axis);
  const DType dtype = total_dtype(reduction.operation, x.dtype(), options.dtype);
  return reduction.finish(reduce(converted(x, dtype), reducer, reduction), options.keepdims);
}

Expr extreme(Reducer reducer, const Expr& x, const ReducedAxes& axis, ReduceOptions options) {
  const Reduction reduction(ops::to_string(reducer), x, axis);
  refuse_complex(reduction.operation, x);
  return reduction.finish(reduce(converted(x, read_dtype(x.dtype())), reducer, reduction),
                          options.keepdims);
}

template <std::uint32_t order>
Expr expand_position(std::span<const Expr> inputs, const Node::Composite& composite) {
  const Expr& x = inputs[0];
  const Reduction reduction(x, composite);
  const Expr index = index_node(reduction.reduced_shape, x.device());
  const Node::Compute rank{&ops::rank_definition, order, {traits(x.dtype()).compute, int64}};
  // One integer `max` is quicker than a pair's, and takes half the registers.
  if (bit_width(x.dtype()) <= 32 && reduction.count <= std::int64_t{1} << 32) {
    const Expr best = reduce(compute_node(rank, uint64, {x, index}), Reducer::max, reduction);
    return compute_node({&ops::position_definition, 0, {uint64}}, int64, {best});
  }
  Expr positions = broadcast_to(index, x.shape());
  if (reduction.count == 1) return positions;
  const Expr keys =
      compute_node({&ops::key_definition, order, {traits(x.dtype()).compute}}, uint64, {x});
  return reduce_node(Reducer::argmax, {keys, positions}, reduction.axes)[1];
}

Expr position_of_extreme(const Node::Composite::Definition& definition, const Expr& x,
                         const ReducedAxes& axis, ReduceOptions options) {
  const Reduction reduction(definition.name, x, axis);
  refuse_complex(reduction.operation, x);
  if (reduction.count == 0) refuse_empty(x, reduction);
  return reduction.finish(
      make_node(Node::Composite{&definition, reduction.axes}, int64, reduction.kept_shape, {x}),
      options.keepdims);
}

Expr truth(std::string_view operation, Reducer reducer, const Expr& x, const ReducedAxes& axis,
           ReduceOptions options) {
  const Reduction reduction(operation, x, axis);
  return reduction.finish(reduction.count == 0 ? full(reduction.kept_shape, reducer == Reducer::min,
                                                      {bool_, x.device()})
                                               : reduce(astype(x, bool_), reducer, reduction),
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
Expr squares_about_mean(const Expr& deviations, const Expr& squares, const Reduction& reduction) {
  const Expr first = reduce(deviations, Reducer::sum, reduction);
  const Expr excess = first * (first / static_cast<double>(reduction.count));
  return maximum(reduce(squares, Reducer::sum, reduction) - excess, 0);
}

/// The sum of the squared deviations from the mean in float64, times `scale` squared.
struct SquaredDeviations {
  Expr total;
  std::optional<Expr> scale = {};
};

/// Their squares are far from the ends of float64's range.
SquaredDeviations squares_of_integers_or_narrow_floats(std::span<const Expr> parts,
                                                       const Reduction& reduction) {
  std::optional<Expr> total;
  for (const Expr& part : parts) {
    const Expr wide = astype(node_of(part).is_untyped ? astype(part, float32) : part, float64);
    const Expr deviations = bit_width(part.dtype()) == 64
                                ? integer_deviation(part, typical_element(part, reduction))
                                : wide - sample(wide, reduction, 0);
    const Expr own = squares_about_mean(deviations, deviations * deviations, reduction);
    total = total ? *total + own : own;
  }
  return {total.value()};
}

SquaredDeviations squares_of_float64(std::span<const Expr> parts, const Reduction& reduction) {
  std::vector<Expr> origins;
  std::optional<Expr> usual, centre, rescaled;
  for (const Expr& part : parts) {
    const Expr& origin = origins.emplace_back(typical_element(part, reduction));
    const Expr deviations = part - origin;
    const Expr own = squares_about_mean(deviations, deviations * deviations, reduction);
    usual = usual ? *usual + own : own;
    centre = centre ? minimum(abs(*centre), abs(origin)) : origin;
  }
  const Expr scale = rescale(usual.value(), centre.value()), is_needed = scale != 1;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Expr scaled = deviation(parts[i], origins[i], scale);
    const Expr own = squares_about_mean(if_needed(is_needed, scaled),
                                        if_needed(is_needed, scaled * scaled), reduction);
    rescaled = rescaled ? *rescaled + own : own;
  }
  return {where_rarely(is_needed, rescaled.value(), *usual), scale};
}

DType spread_dtype(const Expr& x) { return real_dtype(to_floating(read_dtype(x.dtype()))); }

/// The composite's parameter is the divisor.
template <bool takes_root>
Expr expand_spread(std::span<const Expr> inputs, const Node::Composite& composite) {
  const Expr& x = inputs[0];
  const Reduction reduction(x, composite);
  const Expr values = converted(x, read_dtype(x.dtype()));
  const std::vector parts =
      is_complex(x.dtype()) ? std::vector{real(values), imag(values)} : std::vector{values};
  const auto [total, scale] = real_dtype(x.dtype()) == float64
                                  ? squares_of_float64(parts, reduction)
                                  : squares_of_integers_or_narrow_floats(parts, reduction);
  Expr result = takes_root ? sqrt(total / composite.parameter) : total / composite.parameter;
  if (scale) result = takes_root ? result / *scale : result / *scale / *scale;
  return promote_to(result, spread_dtype(x));
}

/// The gradient of `var`, if `factor` is twice that of the result.
void pass_deviations(Backward& step, const Expr& factor) {
  const Node::Composite& composite = step.composite();
  const Expr x = as_computed(step.input(0));
  const Expr centred = x - mean(x, axis_list(composite.axes), {.keepdims = true});
  step.pass(0, step.guarded(factor, factor / composite.parameter * centred));
}

void differentiate_var(Backward& step) { pass_deviations(step, 2 * as_computed(step.cotangent())); }

void differentiate_std(Backward& step) {
  const Expr y = as_computed(step.result()), g = as_computed(step.cotangent());
  pass_deviations(step, where(y == 0, 0, step.guarded(g, g / y)));
}

Expr spread(const Node::Composite::Definition& definition, const Expr& x, const ReducedAxes& axis,
            VarianceOptions options) {
  const Reduction reduction(definition.name, x, axis);
  const double divisor = static_cast<double>(reduction.count) - options.correction;
  return reduction.finish(
      reduction.count > 0 && divisor > 0
          ? make_node(Node::Composite{&definition, reduction.axes, divisor}, spread_dtype(x),
                      reduction.kept_shape, {x}, {.is_untyped = false})
          : full(reduction.kept_shape, std::numeric_limits<double>::quiet_NaN(),
                 {spread_dtype(x), x.device()}),
      options.keepdims);
}

/// The sum of integers as the nearest float64, whatever their own dtype can hold.
Expr sum_of_integers(const Expr& x, const Reduction& reduction) {
  const auto sum_in = [&](DType dtype, const Expr& terms) {
    return reduce(converted(terms, dtype), Reducer::sum, reduction);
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

Expr converted(const Expr& x, DType dtype) {
  return x.dtype() == dtype && !node_of(x).is_weak ? x : astype(x, dtype);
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

void refuse_complex(std::string_view operation, const Expr& x) {
  if (!is_complex(x.dtype())) return;
  fail<TypeError>("{}: {} has no order. Take abs(x) or real(x) first.", operation,
                  to_string(x.dtype()));
}

Expr as_floating(const Expr& x) { return converted(x, to_floating(read_dtype(x.dtype()))); }

Expr integer_deviation(const Expr& x, const Expr& origin) {
  if (bit_width(x.dtype()) < 64) return astype(x, float64) - astype(origin, float64);
  const Expr distance = astype(astype(maximum(x, origin) - minimum(x, origin), uint64), float64);
  return where(x < origin, -distance, distance);
}

Expr rescale(const Expr& mean_square, const Expr& centre) {
  const DType dtype = mean_square.dtype();
  return compute_node({&ops::rescale_definition, 0, {dtype, dtype}}, dtype, {mean_square, centre});
}

Expr where_rarely(const Expr& is_rare, const Expr& rare, const Expr& usual) {
  const DType dtype = rare.dtype();
  return compute_node({&ops::where_rarely_definition, 0, {bool_, dtype, dtype}}, dtype,
                      {is_rare, rare, usual});
}

Expr if_needed(const Expr& is_needed, const Expr& x) {
  return compute_node({&ops::if_needed_definition, 0, {bool_, x.dtype()}}, x.dtype(),
                      {is_needed, x});
}

Expr deviation(const Expr& x, const Expr& centre, const Expr& scale) {
  const DType dtype = x.dtype();
  return compute_node({&ops::deviation_definition, 0, {dtype, dtype, dtype}}, dtype,
                      {x, centre, scale});
}

Expr sum(const Expr& x, const ReducedAxes& axis, const SumOptions& options) {
  return total(Reducer::sum, x, axis, options);
}

Expr prod(const Expr& x, const ReducedAxes& axis, const SumOptions& options) {
  return total(Reducer::prod, x, axis, options);
}

Expr mean(const Expr& x, const ReducedAxes& axis, ReduceOptions options) {
  const Reduction reduction("mean", x, axis);
  const auto count = static_cast<double>(reduction.count);
  const Expr means =
      kind_of(x.dtype()) >= Kind::floating
          ? reduce(as_floating(x), Reducer::sum, reduction) / count
          : astype(sum_of_integers(x, reduction) / count, to_floating(read_dtype(x.dtype())));
  return reduction.finish(means, options.keepdims);
}

Expr var(const Expr& x, const ReducedAxes& axis, VarianceOptions options) {
  static constexpr Node::Composite::Definition definition{"var", expand_spread<false>,
                                                          differentiate_var};
  return spread(definition, x, axis, options);
}

Expr stddev(const Expr& x, const ReducedAxes& axis, VarianceOptions options) {
  static constexpr Node::Composite::Definition definition{"std", expand_spread<true>,
                                                          differentiate_std};
  return spread(definition, x, axis, options);
}

Expr min(const Expr& x, const ReducedAxes& axis, ReduceOptions options) {
  return extreme(Reducer::min, x, axis, options);
}

Expr max(const Expr& x, const ReducedAxes& axis, ReduceOptions options) {
  return extreme(Reducer::max, x, axis, options);
}

Expr argmin(const Expr& x, const ReducedAxes& axis, ReduceOptions options) {
  static constexpr Node::Composite::Definition definition{
      "argmin", expand_position<ops::least_first>, has_no_gradient};
  return position_of_extreme(definition, x, axis, options);
}

Expr argmax(const Expr& x, const ReducedAxes& axis, ReduceOptions options) {
  static constexpr Node::Composite::Definition definition{"argmax", expand_position<0>,
                                                          has_no_gradient};
  return position_of_extreme(definition, x, axis, options);
}

Expr any(const Expr& x, const ReducedAxes& axis, ReduceOptions options) {
  return truth("any", Reducer::max, x, axis, options);
}

Expr count_nonzero(const Expr& x, const ReducedAxes& axis, ReduceOptions options) {
  const Reduction reduction("count_nonzero", x, axis);
  return reduction.finish(reduce(astype(astype(x, bool_), int64), Reducer::sum, reduction),
                          options.keepdims);
}

Expr all(const Expr& x, const ReducedAxes& axis, ReduceOptions options) {
  return truth("all", Reducer::min, x, axis, options);
}

}  // namespace fusewise
