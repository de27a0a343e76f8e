#pragma once

#include "core/view.hpp"
#include "plan/dag.hpp"

namespace fusewise::kernel {

/// How a kernel's loop sees a node: the views between them, composed. This is what pushes views to
/// the leaves. The handle `none` means that the loop's indices are the node's own.
class Viewpoints {
 public:
  explicit Viewpoints(std::pmr::memory_resource& arena) : all_(&arena) {}

  /// The viewpoint on a source of shape `source`, given the viewpoint on a view of it.
  Handle through(Handle viewpoint, const View& view, const Shape& source);
  Handle through_broadcast(Handle viewpoint, const Shape& shape, const Shape& source) {
    return shape == source ? viewpoint : through(viewpoint, View::broadcast(source, shape), source);
  }
  Handle through_reshape(Handle viewpoint, const Shape& shape, const Shape& source,
                         Handle source_vertex);

  bool same(Handle a, Handle b) const;
  int count_reshapes(Handle viewpoint) const;

  /// Turns a leaf's layout into the loop's. If strides cannot follow some reshape, returns that
  /// reshape's source vertex; otherwise `none`.
  Handle locate(Handle viewpoint, Layout& layout) const;

  /// A layout that takes its stride along one axis once for every `repeat` positions.
  struct Repeating {
    Layout layout;
    int repeat;
  };
  /// For a reshape that defeats `locate` by joining a broadcast axis to the one before, as with a
  /// scale for each group of weights. Absent unless the joined axis becomes the loop's `axis`.
  std::optional<Repeating> locate_repeating(Handle viewpoint, Layout layout,
                                            std::size_t axis) const;

 private:
  struct Viewpoint {
    View view;
    /// If a reshape lies above `view`: its source, its shape and the viewpoint on it.
    Handle source_vertex = none;
    Shape reshaped = {};
    Handle outer = none;
  };

  Handle add(const Viewpoint& viewpoint) { return append(all_, viewpoint); }
  /// Returns the viewpoint whose reshape strides cannot follow, with `layout` just beneath it.
  Handle follow(Handle viewpoint, Layout& layout) const;

  std::pmr::vector<Viewpoint> all_;
};

}  // namespace fusewise::kernel
