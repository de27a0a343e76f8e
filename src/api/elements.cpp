#include "api/elements.hpp"

#include <fusewise/indexing.hpp>
#include <fusewise/joins.hpp>
#include <fusewise/views.hpp>
#include <set>

#include "core/fail.hpp"
#include "exec/outputs.hpp"

namespace fusewise {
namespace {

using Write = Elements::Write;

/// A value for a box of a tensor, with the tensor's axes.
struct Patch {
  Dims corner;
  Expr value;

  std::int64_t end(std::size_t axis) const { return corner[axis] + value.shape()[axis]; }
};

/// Absent unless the view is a box: slices with steps of 1 or -1, in any order of the axes.
std::optional<Patch> as_patch(const Write& write, std::size_t rank) {
  const View* view = write.view.as_view();
  if (view == nullptr) return std::nullopt;
  Dims corner;
  View inverse;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const auto [start, step, along] = view->sources[axis];
    if (std::abs(step) > 1) return std::nullopt;
    const std::int64_t extent = step == 0 ? 1 : view->shape[along];
    corner.push_back(step < 0 ? start - extent + 1 : start);
    inverse.shape.push_back(extent);
    if (step != 0) inverse.follow(along, axis, step < 0 ? extent - 1 : 0, step);
  }
  // A diagonal has more elements in its box than in itself.
  if (element_count(inverse.shape) != write.value.size()) return std::nullopt;
  return Patch{corner, view_node(write.value, inverse)};
}

/// Cuts `base` into slabs along each axis from `axis` on, which the patches cover whole or not at
/// all.
Expr with_patches(const Expr& base, const std::vector<Patch>& patches, std::size_t axis) {
  if (patches.empty()) return base;
  if (axis == base.ndim()) return patches[0].value;
  std::set<std::int64_t> ends{0, base.shape()[axis]};
  for (const Patch& patch : patches) ends.insert({patch.corner[axis], patch.end(axis)});

  const auto along = static_cast<std::int64_t>(axis);
  std::vector<Expr> slabs;
  for (auto begin = ends.begin(), end = std::next(begin); end != ends.end(); begin = end++) {
    std::vector<Patch> within;
    for (const auto& [corner, value] : patches) {
      if (*begin < corner[axis] || *end > corner[axis] + value.shape()[axis]) continue;
      within.push_back({corner, slice(value, along, {*begin - corner[axis], *end - corner[axis]})});
    }
    slabs.push_back(with_patches(slice(base, along, {*begin, *end}), within, axis + 1));
  }
  return concat(slabs, along);
}

Expr with_writes(Expr base, std::span<const Write> writes) {
  std::vector<Patch> patches;
  for (const Write& write : writes) {
    if (std::optional<Patch> patch = as_patch(write, base.ndim())) {
      patches.push_back(std::move(*patch));
    } else {
      const Expr places = write.view.of(index_node(base.shape(), {}));
      base = put(base, places, write.value, {}, {PutMode::drop});
    }
  }
  return with_patches(base, patches, 0);
}

/// As a tensor of `dtype` would hold it.
Expr as_stored(const Expr& value, DType dtype) {
  if (node_of(value).is_weak) return adopt_scalar("assign", value, dtype);
  const bool is_exact = node_of(value).keeps_bits || traits(dtype).compute == dtype;
  return value.dtype() == dtype && is_exact ? value : astype(value, dtype);
}

}  // namespace

std::optional<Tensor> Elements::memory_of(const ViewChain& view) const {
  if (!memory_) return std::nullopt;
  return view.is_empty() ? *memory_ : with_layout(*memory_, layout_of(view).value());
}

void Elements::move_to(Tensor memory) {
  memory_ = std::move(memory);
  base_ = false;
  writes_.clear();
  whole_.reset();
  ++revision_;
}

std::optional<Write*> Elements::find_write(const Layout& layout) {
  const Footprint wanted{layout.offset, 1, layout.shape, layout.strides};
  for (Write& write : writes_) {
    const auto& [shape, strides, offset] = write.layout;
    if (offset == layout.offset && shape == layout.shape &&
        same_strides(shape, strides, layout.strides)) {
      return &write;
    }
    if (overlap(wanted, {offset, 1, shape, strides}) != Overlap::no) return std::nullopt;
  }
  return nullptr;
}

Expr Elements::read(const ViewChain& view) {
  if (memory_) return memory_of(view).value();
  if (const std::optional<Write*> write = find_write(layout_of(view).value())) {
    return *write != nullptr ? (*write)->value : view.of(base_);
  }
  if (!whole_) whole_ = with_writes(base_, writes_);
  return view.of(*whole_);
}

void Elements::merge_writes() {
  base_ = read({});
  has_new_base_ = true;
  writes_.clear();
}

void Elements::write(const ViewChain& view, const Expr& value) {
  const Layout layout = layout_of(view).value();
  exec::check_writable("assign", value, layout, base_.dtype());
  if (device_ && value.device() && device_ != value.device()) {
    fail<ValueError>("assign: the target is on {} and the value on {}. Move one with to().",
                     to_string(*device_), to_string(*value.device()));
  }
  const Expr stored = broadcast_to(as_stored(value, base_.dtype()), layout.shape);
  if (stored.size() == 0) return;
  if (view.is_empty()) {
    base_ = stored;
    has_new_base_ = true;
    writes_.clear();
  } else if (const std::optional<Write*> same = find_write(layout); same && *same != nullptr) {
    (*same)->value = stored;
  } else {
    if (!same) merge_writes();
    writes_.push_back({view, layout, stored});
  }
  if (value.device()) device_ = value.device();
  whole_.reset();
  ++revision_;
}

std::vector<Write> Elements::changes() {
  if (has_new_base_) return {{{}, layout_, read({})}};
  return writes_;
}

}  // namespace fusewise
