#include "api/elements.hpp"

#include <fusewise/indexing.hpp>
#include <fusewise/views.hpp>

#include "api/patches.hpp"
#include "core/fail.hpp"
#include "exec/outputs.hpp"

namespace fusewise {
namespace {

using Write = Elements::Write;

/// Beyond this many disjoint writes, one pass over all the elements is quicker.
constexpr std::size_t max_writes = 256;

Expr with_writes(Expr base, std::span<const Write> writes) {
  std::vector<Patch> patches;
  for (const Write& write : writes) {
    if (std::optional<Patch> patch = Patch::of(write.view, write.value, base.ndim());
        patch && patch->box.is_dense()) {
      patches.push_back(std::move(*patch));
    } else {
      const Expr places = write.view.of(index_node(base.shape(), {}));
      base = put(base, places, write.value, {}, {PutMode::drop});
    }
  }
  return with_patches(base, patches);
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
  if (const View* slices = view.as_view()) {
    if (std::optional<Expr> part = read_part(*slices)) return std::move(*part);
  }
  if (!whole_) whole_ = with_writes(base_, writes_);
  return view.of(*whole_);
}

std::optional<std::vector<Patch>> Elements::patches() const {
  if (writes_.size() > max_writes) return std::nullopt;
  std::vector<Patch> all;
  for (const Write& write : writes_) {
    std::optional<Patch> patch = Patch::of(write.view, write.value, base_.ndim());
    if (!patch) return std::nullopt;
    all.push_back(std::move(*patch));
  }
  return all;
}

bool Elements::is_small(const Box& box) const {
  return element_count(box.shape) <= base_.size() / (box.is_dense() ? 4 : 1);
}

std::optional<Expr> Elements::read_part(const View& view) const {
  const Box box = Box::around(view, base_.ndim());
  const std::optional<std::vector<Patch>> all = is_small(box) ? patches() : std::nullopt;
  if (!all) return std::nullopt;
  std::vector<Patch> seen;
  for (const Patch& patch : *all) {
    if (!patch.box.intersects(box)) continue;
    if (!patch.is_dense_in(box)) return std::nullopt;
    if (std::optional<Patch> part = patch.seen_from(box)) seen.push_back(std::move(*part));
  }
  return view_node(with_patches(view_node(base_, box.view()), seen), box.rebased(view));
}

bool Elements::cut_writes_around(const ViewChain& view, const Expr& value) {
  const std::optional<Patch> added = Patch::of(view, value, base_.ndim());
  if (!added || !added->box.is_dense() || !is_small(added->box)) return false;
  const std::optional<std::vector<Patch>> all = patches();
  if (!all) return false;
  std::vector<Write> left;
  for (std::size_t i = 0; i < writes_.size(); ++i) {
    const Patch& patch = (*all)[i];
    if (!patch.box.intersects(added->box)) {
      left.push_back(writes_[i]);
      continue;
    }
    if (!patch.box.is_dense()) return false;
    for (const auto& [box, part] : patch.outside(added->box))
      left.push_back({ViewChain().after(box.view()), box.view().of(layout_), part});
  }
  writes_ = std::move(left);
  return true;
}

void Elements::merge_writes() {
  base_ = read({});
  has_new_base_ = true;
  writes_.clear();
}

void Elements::write(const ViewChain& view, const Expr& value) {
  const Layout layout = layout_of(view).value();
  exec::check_writable("assign", value, layout, base_.dtype());
  if (device_ && !can_run_on(value, *device_)) {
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
    if (!same && !cut_writes_around(view, stored)) merge_writes();
    writes_.push_back({view, layout, stored});
  }
  if (!device_) device_ = value.device();
  whole_.reset();
  ++revision_;
}

std::vector<Write> Elements::changes() {
  if (has_new_base_) return {{{}, layout_, read({})}};
  return writes_;
}

}  // namespace fusewise
