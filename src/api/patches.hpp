// Values for boxes of a tensor, as assignments to its slices leave them.

#pragma once

#include "graph/view_chain.hpp"

namespace fusewise {

/// Evenly spaced indices along each axis.
struct Box {
  /// The least box that holds what a view of a tensor of `rank` reads. It must read something.
  static Box around(const View& view, std::size_t rank);

  Dims corner;
  Shape shape;
  Dims steps = Dims::filled(shape.size(), 1);

  friend bool operator==(const Box&, const Box&) = default;

  bool is_dense() const { return std::ranges::count(steps, 1) == std::ssize(steps); }
  std::int64_t end(std::size_t axis) const {
    return corner[axis] + (shape[axis] - 1) * steps[axis] + 1;
  }
  /// Whether their ranges do, whatever their steps.
  bool intersects(const Box& other) const;
  View view() const;
  /// Makes a view of the whole tensor into the same view of this box.
  View rebased(View view) const;
};

/// A value for a box, with the tensor's axes.
struct Patch {
  /// Absent unless `view` is a box: slices, in any order of the axes.
  static std::optional<Patch> of(const ViewChain& view, const Expr& value, std::size_t rank);

  Box box;
  Expr value;

  /// Whether it has no gaps among the elements of another box.
  bool is_dense_in(const Box& other) const;
  /// If so, its part within that box, by that box's own indices.
  std::optional<Patch> seen_from(const Box& other) const;
  /// Its disjoint parts outside a box that it intersects. Both are dense.
  std::vector<Patch> outside(const Box& other) const;
};

/// `base`, with disjoint, dense patches in place of its elements.
Expr with_patches(const Expr& base, std::span<const Patch> patches);

}  // namespace fusewise
