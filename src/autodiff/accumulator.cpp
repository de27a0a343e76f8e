#include "autodiff/accumulator.hpp"

#include <fusewise/fills.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/reductions.hpp>
#include <fusewise/views.hpp>
#include <map>

#include "api/factors.hpp"
#include "api/indexing.hpp"
#include "ops/catalogue.hpp"

namespace fusewise::autodiff {
namespace {

/// In the dtype that `of` is computed in. One that has its own dtype stays, so that a product can
/// read a 16-bit tensor in place.
Expr in_dtype_of(const Expr& of, const Expr& given) {
  const Expr value = is_complex(given.dtype()) && !is_complex(of.dtype()) ? real(given) : given;
  const DType compute = traits(of.dtype()).compute;
  const bool is_typed = !node_of(value).is_weak && !node_of(value).is_untyped;
  const bool suits =
      value.dtype() == compute || (value.dtype() == of.dtype() && is_half(of.dtype()));
  return is_typed && suits ? value : astype(value, compute);
}

bool varies_along(const Expr& x, const Axes& axes, std::size_t rank) {
  return std::ranges::any_of(axes, [&](std::size_t axis) {
    return axis + x.ndim() >= rank && x.shape()[axis + x.ndim() - rank] > 1;
  });
}

/// A factor that is constant along the axes is applied to the totals. That is less work, and the
/// gradients of a scale and of a shift can then share a sum.
Expr sum_along(const Expr& x, const Axes& axes) {
  const Node& node = node_of(x);
  const auto is = [&](ops::Code code) { return node.applies(ops::row(code).definition); };
  const bool is_linear =
      is(ops::Code::negative) || is(ops::Code::multiply) || is(ops::Code::divide);
  if (!is_linear || node.inputs[0].shape() != x.shape() ||
      traits(node.inputs[0].dtype()).compute != traits(x.dtype()).compute ||
      (node.inputs.size() > 1 && varies_along(node.inputs[1], axes, x.ndim()))) {
    return sum(x, axes, {.keepdims = true});
  }
  std::vector<Expr> operands = node.inputs;
  operands[0] = sum(operands[0], axes, {.keepdims = true});
  return compute_node(*node.as<Node::Compute>(), node.dtype, std::move(operands));
}

/// Sums along the axes where `shape` broadcasts to the value. The result has the rank of `shape`.
Expr summed_to(const Shape& shape, const Expr& value) {
  if (value.ndim() < shape.size()) return summed_to(shape, expand_dims(value, 0));
  const std::size_t added = value.ndim() - shape.size();
  AxisSet axes, leading;
  for (std::size_t axis = 0; axis < value.ndim(); ++axis) {
    leading[axis] = axis < added;
    axes[axis] = value.shape()[axis] != 1 && (axis < added || shape[axis - added] == 1);
  }
  const Expr sums = axes.any() ? sum_along(value, axis_list(axes)) : value;
  return leading.any() ? view_node(sums, View::without(sums.shape(), leading)) : sums;
}

Patch in_full(const Patch& patch) {
  return {patch.box, broadcast_to(patch.value, patch.box.shape)};
}

bool is_diagonal(const View& view, std::size_t rank) {
  AxisSet is_followed;
  for (const View::Source& source : std::span(view.sources).first(rank)) {
    if (source.step == 0 || view.shape[source.axis] == 1) continue;
    if (is_followed[source.axis]) return true;
    is_followed.set(source.axis);
  }
  return false;
}

/// The cotangent of a view, as that of the box of its source that it reads.
Patch as_patch(View view, Expr value, std::size_t rank) {
  AxisSet is_followed;
  for (View::Source& source : std::span(view.sources).first(rank)) {
    if (source.step == 0) continue;
    const std::size_t axis = source.axis;
    if (!is_followed.test(axis)) {
      is_followed.set(axis);
      continue;
    }
    // A diagonal becomes the square that holds it.
    const Expr index =
        coordinate(with_extent(Shape::filled(value.ndim(), 1), axis, view.shape[axis]),
                   static_cast<std::int64_t>(axis));
    value = where(expand_dims(index, -1) == arange(view.shape[axis]), expand_dims(value, -1), 0);
    view.shape.push_back(view.shape[axis]);
    is_followed.set(source.axis = view.shape.size() - 1);
  }
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (!is_followed[axis]) view.shape[axis] = 1;
  }
  return Patch::of(ViewChain().after(view), summed_to(view.shape, value), rank).value();
}

/// A concat of disjoint patches, or the one patch padded.
Expr with_zeros(const Shape& shape, std::span<const Patch> layer) {
  const Expr& first = layer[0].value;
  if (layer.size() > 1) {
    const auto is_alike = [&](const Patch& patch) { return patch.value.dtype() == first.dtype(); };
    const bool are_alike = std::ranges::all_of(layer, is_alike);
    return with_patches(zeros(shape, {are_alike ? first.dtype() : traits(first.dtype()).compute}),
                        layer);
  }
  if (first.shape() == shape) return first;
  std::vector<PadWidths::Pair> widths;
  widths.reserve(shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    widths.emplace_back(layer[0].box.corner[axis], shape[axis] - layer[0].box.end(axis));
  return pad(first, widths);
}

/// A sum, and whether any one of its terms has every element.
struct Total {
  void add(const Expr& term, bool is_full) {
    value = value ? *value + term : term;
    has_gaps = has_gaps && !is_full;
  }

  std::optional<Expr> value;
  bool has_gaps = true;
};

/// Patches that overlap go into different layers, and the layers are added.
Total sum_of_dense(const Shape& shape, std::span<const Patch> patches) {
  std::vector<std::vector<Patch>> layers;
  for (const Patch& patch : patches) {
    const auto meets = [&](const Patch& other) { return other.box.intersects(patch.box); };
    const auto layer = std::ranges::find_if(
        layers, [&](const auto& own) { return std::ranges::none_of(own, meets); });
    (layer != layers.end() ? *layer : layers.emplace_back()).push_back(patch);
  }
  Total total;
  for (const std::vector<Patch>& layer : layers) {
    std::int64_t covered = 0;
    for (const Patch& patch : layer) covered += patch.value.size();
    total.add(with_zeros(shape, layer), covered == element_count(shape));
  }
  return total;
}

using ByDims = std::map<Dims, std::vector<Patch>,
                        std::remove_const_t<decltype(std::ranges::lexicographical_compare)>>;

/// Along an axis with the step `s`, index `i` becomes `i / s` and the phase `i % s`. The patches of
/// one phase are dense, and the phases interleave.
Total sum_of_strided(const Shape& shape, const Dims& steps, std::span<const Patch> patches) {
  Shape coarse, split, of_phase, padded;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    coarse.push_back(ceil_divide(shape[axis], steps[axis]));
    padded.push_back(coarse.back() * steps[axis]);
    split.push_back(coarse.back());
    of_phase.push_back(coarse.back());
    if (steps[axis] == 1) continue;
    split.push_back(steps[axis]);
    of_phase.push_back(1);
  }
  ByDims by_phase;
  for (const auto& [box, value] : patches) {
    Dims corner, phase;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      corner.push_back(box.corner[axis] / steps[axis]);
      phase.push_back(0);
      if (steps[axis] > 1) phase.push_back(box.corner[axis] % steps[axis]);
    }
    by_phase[phase].push_back({{corner, box.shape}, value});
  }
  std::vector<Patch> phases;
  bool has_gaps = false;
  for (const auto& [phase, dense] : by_phase) {
    const Total own = sum_of_dense(coarse, dense);
    phases.push_back({{phase, of_phase}, reshape(own.value.value(), of_phase)});
    has_gaps = has_gaps || own.has_gaps;
  }
  const Total all = sum_of_dense(split, phases);
  return {view_node(reshape(all.value.value(), padded),
                    Box{Dims::filled(shape.size(), 0), shape}.view()),
          has_gaps || all.has_gaps};
}

}  // namespace

void Accumulator::add(const Expr& of, const Backward::Part& part) {
  (part.is_masked ? is_masked_ : has_dense_part_) = true;
  spared_ |= part.spared;
  // The sum is in the wider of the two dtypes.
  const bool is_narrower =
      bit_width(real_dtype(of.dtype())) < bit_width(real_dtype(part.value.dtype()));
  add({{Dims::filled(of.ndim(), 0), of.shape()},
       is_narrower ? in_dtype_of(of, summed_to(of.shape(), part.value))
                   : summed_to(of.shape(), in_dtype_of(of, part.value))});
}

void Accumulator::add(const Patch& patch) {
  const auto same = std::ranges::find(patches_, patch.box, &Patch::box);
  if (same == patches_.end()) return patches_.push_back(patch);
  same->value = same->value + patch.value;
}

void Accumulator::add_viewed(const Expr& of, const View& view, const Accumulator& of_view) {
  // Only a diagonal leaves out some of the box around it.
  const bool skips = is_diagonal(view, of.ndim());
  is_masked_ = is_masked_ || of_view.has_mask() || skips;
  has_dense_part_ = has_dense_part_ || (of_view.has_dense_part_ && !skips &&
                                        Box::around(view, of.ndim()).shape == of.shape());
  for (const Patch& patch : of_view.patches_)
    add(as_patch(patch.box.view().of(view), in_full(patch).value, of.ndim()));
}

bool Accumulator::add_taps(const Window& window, const Accumulator& of_windows) {
  constexpr std::int64_t max_taps = 64;
  const std::span patches(of_windows.patches_);
  const bool is_reshape = patches.size() == 1 && window.dilation == 1 && window.step == window.size;
  if (is_reshape || window.size > max_taps / std::ssize(patches)) return false;
  is_masked_ = is_masked_ || of_windows.has_mask();
  for (const auto& [box, value] : patches) {
    const std::size_t last = value.ndim() - 1, axis = window.axis;
    for (std::int64_t k = 0; k < box.shape[last]; ++k) {
      Box own{without_last(box.corner, 1), without_last(box.shape, 1), without_last(box.steps, 1)};
      const std::int64_t tap = box.corner[last] + k * box.steps[last];
      own.corner[axis] = box.corner[axis] * window.step + tap * window.dilation;
      if (own.shape[axis] > 1) own.steps[axis] *= window.step;
      add({own, select(broadcast_to(value, box.shape), -1, k)});
    }
  }
  return true;
}

Cotangent Accumulator::total(const Expr& of) const {
  if (patches_.size() == 1 && patches_[0].box.shape == of.shape())
    return {patches_[0].value, has_mask()};
  ByDims by_steps;
  for (const Patch& patch : patches_) by_steps[patch.box.steps].push_back(in_full(patch));
  Total total;
  for (const auto& [steps, patches] : by_steps) {
    const Total own = sum_of_strided(of.shape(), steps, patches);
    total.add(own.value.value(), !own.has_gaps);
  }
  return {total.value.value(), has_mask() || total.has_gaps};
}

}  // namespace fusewise::autodiff
