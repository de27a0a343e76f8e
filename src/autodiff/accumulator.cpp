#include "autodiff/accumulator.hpp"

#include <fusewise/fills.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/reductions.hpp>
#include <fusewise/views.hpp>

#include "api/indexing.hpp"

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

/// Sums along the axes where `shape` broadcasts to the value, and repeats along those where the
/// value broadcasts to it.
Expr summed_to(const Shape& shape, const Expr& value) {
  if (value.shape() == shape) return value;
  const Expr full = broadcast_to(value, broadcast_shapes("grad", value.shape(), shape));
  const std::size_t added = full.ndim() - shape.size();
  AxisSet axes, leading;
  for (std::size_t axis = 0; axis < full.ndim(); ++axis) {
    leading[axis] = axis < added;
    axes[axis] = full.shape()[axis] != (axis < added ? 1 : shape[axis - added]);
  }
  const Expr sums = axes.any() ? sum(full, axis_list(axes), {.keepdims = true}) : full;
  return view_node(sums, View::without(sums.shape(), leading));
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

/// Index `i` of an axis with the step `s` becomes `i / s` and `i % s`.
Patch with_steps_as_axes(const Patch& patch) {
  Dims corner;
  Shape shape;
  for (std::size_t axis = 0; axis < patch.box.shape.size(); ++axis) {
    const std::int64_t start = patch.box.corner[axis], step = patch.box.steps[axis];
    corner.push_back(start / step);
    shape.push_back(patch.box.shape[axis]);
    if (step == 1) continue;
    corner.push_back(start % step);
    shape.push_back(1);
  }
  return {{corner, shape}, reshape(patch.value, shape)};
}

Expr assembled(const Expr& of, const Dims& steps, std::vector<Patch> patches) {
  Shape split, padded;
  for (std::size_t axis = 0; axis < of.ndim(); ++axis) {
    split.push_back(ceil_divide(of.shape()[axis], steps[axis]));
    padded.push_back(split.back() * steps[axis]);
    if (steps[axis] > 1) split.push_back(steps[axis]);
  }
  const auto is_own = [&](const Patch& patch) { return patch.value.dtype() == of.dtype(); };
  const DType dtype =
      std::ranges::all_of(patches, is_own) ? of.dtype() : traits(of.dtype()).compute;
  const Expr whole = reshape(with_patches(zeros(split, {dtype}), patches), padded);
  return view_node(whole, Box{Dims::filled(of.ndim(), 0), of.shape()}.view());
}

}  // namespace

void Accumulator::add(const Expr& of, const Backward::Part& part) {
  is_masked_ = is_masked_ || part.is_masked;
  if (!part.view) {
    // The sum is in the wider of the two dtypes.
    const bool is_narrower =
        bit_width(real_dtype(of.dtype())) < bit_width(real_dtype(part.value.dtype()));
    return add_whole(is_narrower ? in_dtype_of(of, summed_to(of.shape(), part.value))
                                 : summed_to(of.shape(), in_dtype_of(of, part.value)));
  }
  const Patch patch = as_patch(*part.view, in_dtype_of(of, part.value), of.ndim());
  if (patch.box.shape == of.shape()) return add_whole(patch.value);
  add_patch(patch);
}

void Accumulator::add_whole(const Expr& value) { whole_ = whole_ ? *whole_ + value : value; }

void Accumulator::add_patch(const Patch& patch) {
  const Patch dense = with_steps_as_axes(patch);
  for (auto& [steps, patches] : layers_) {
    if (steps != patch.box.steps) continue;
    const auto met = std::ranges::find_if(
        patches, [&](const Patch& other) { return other.box.intersects(dense.box); });
    if (met == patches.end()) return patches.push_back(dense);
    if (met->box.corner != dense.box.corner || met->box.shape != dense.box.shape) continue;
    met->value = met->value + dense.value;
    return;
  }
  layers_.push_back({patch.box.steps, {dense}});
}

Cotangent Accumulator::total(const Expr& of) const {
  std::optional<Expr> total = whole_;
  bool has_gaps = !whole_;
  for (const auto& [steps, patches] : layers_) {
    std::int64_t covered = 0;
    for (const Patch& patch : patches) covered += patch.value.size();
    has_gaps = has_gaps && covered < of.size();
    const Expr layer = assembled(of, steps, patches);
    total = total ? *total + layer : layer;
  }
  return {total.value(), is_masked_ || has_gaps};
}

}  // namespace fusewise::autodiff
