#include "api/patches.hpp"

#include <fusewise/joins.hpp>
#include <set>

namespace fusewise {
namespace {

Box narrowed(Box box, std::size_t axis, std::int64_t begin, std::int64_t end) {
  box.corner[axis] = begin;
  box.shape[axis] = end - begin;
  return box;
}

/// Cuts the box into slabs along each axis from `axis` on, which the patches cover whole or not at
/// all.
Expr cut_into_slabs(const Expr& base, const Box& box, std::span<const Patch> all,
                    std::size_t axis) {
  std::vector<Patch> patches;
  std::ranges::copy_if(all, std::back_inserter(patches),
                       [&](const Patch& patch) { return patch.box.intersects(box); });
  if (patches.empty()) return view_node(base, box.view());
  if (axis == base.ndim()) return patches[0].seen_from(box).value().value;
  std::set<std::int64_t> ends{box.corner[axis], box.end(axis)};
  for (const Patch& patch : patches)
    ends.insert({std::max(patch.box.corner[axis], box.corner[axis]),
                 std::min(patch.box.end(axis), box.end(axis))});

  std::vector<Expr> slabs;
  for (auto begin = ends.begin(), end = std::next(begin); end != ends.end(); begin = end++)
    slabs.push_back(cut_into_slabs(base, narrowed(box, axis, *begin, *end), patches, axis + 1));
  return concat(slabs, static_cast<std::int64_t>(axis));
}

}  // namespace

Box Box::around(const View& view, std::size_t rank) {
  Box box;
  for (const auto [start, step, along] : std::span(view.sources).first(rank)) {
    const std::int64_t reach = step == 0 ? 0 : step * (view.shape[along] - 1);
    box.corner.push_back(std::min(start, start + reach));
    box.shape.push_back(reach == 0 ? 1 : view.shape[along]);
    box.steps.push_back(reach == 0 ? 1 : std::abs(step));
  }
  return box;
}

bool Box::intersects(const Box& other) const {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (end(axis) <= other.corner[axis] || other.end(axis) <= corner[axis]) return false;
  }
  return true;
}

View Box::view() const {
  View own{shape};
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    own.follow(axis, axis, corner[axis], steps[axis]);
  return own;
}

View Box::rebased(View view) const {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    View::Source& source = view.sources[axis];
    source = {(source.start - corner[axis]) / steps[axis], source.step / steps[axis], source.axis};
  }
  return view;
}

std::optional<Patch> Patch::of(const ViewChain& view, const Expr& value, std::size_t rank) {
  const View* slices = view.as_view();
  if (slices == nullptr) return std::nullopt;
  const Box box = Box::around(*slices, rank);
  // A diagonal has more elements in its box than in itself.
  if (element_count(box.shape) != value.size()) return std::nullopt;
  const View of_box = box.rebased(*slices);
  View inverse{box.shape};
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const auto [start, step, along] = of_box.sources[axis];
    if (box.shape[axis] > 1) inverse.follow(along, axis, start, step);
  }
  return Patch{box, view_node(value, inverse)};
}

bool Patch::is_dense_in(const Box& other) const {
  for (std::size_t axis = 0; axis < box.shape.size(); ++axis) {
    if (other.shape[axis] > 1 && other.steps[axis] % box.steps[axis] != 0) return false;
  }
  return true;
}

std::optional<Patch> Patch::seen_from(const Box& other) const {
  Box seen = {other.corner, other.shape}, common = other;
  for (std::size_t axis = 0; axis < box.shape.size(); ++axis) {
    const View::Source index{other.corner[axis] - box.corner[axis], other.steps[axis]};
    const auto [begin, end] = index.within(box.end(axis) - box.corner[axis], other.shape[axis]);
    if (begin >= end || index.start % box.steps[axis] != 0) return std::nullopt;
    seen = narrowed(seen, axis, begin, end);
    common.corner[axis] += begin * other.steps[axis];
  }
  common.shape = seen.shape;
  return Patch{seen, view_node(value, box.rebased(common.view()))};
}

std::vector<Patch> Patch::outside(const Box& other) const {
  std::vector<Patch> parts;
  const auto add = [&](const Box& part) {
    parts.push_back({part, view_node(value, box.rebased(part.view()))});
  };
  Box rest = box;
  for (std::size_t axis = 0; axis < box.shape.size(); ++axis) {
    const std::int64_t begin = std::max(box.corner[axis], other.corner[axis]),
                       end = std::min(box.end(axis), other.end(axis));
    if (box.corner[axis] < begin) add(narrowed(rest, axis, box.corner[axis], begin));
    if (end < box.end(axis)) add(narrowed(rest, axis, end, box.end(axis)));
    rest = narrowed(rest, axis, begin, end);
  }
  return parts;
}

Expr with_patches(const Expr& base, std::span<const Patch> patches) {
  if (patches.empty()) return base;
  return cut_into_slabs(base, {Dims::filled(base.ndim(), 0), base.shape()}, patches, 0);
}

}  // namespace fusewise
