#pragma once

#include "fuse/dag.hpp"

namespace fusewise::fuse {

/// Maps from a kernel's indices to a node's: the views between them, composed. This is what pushes
/// views to the leaves. The handle `none` is the identity.
class IndexMaps {
 public:
  /// The map to a source of shape `source`, given the map to a view of it.
  Handle through(Handle map, const View& view, const Shape& source);
  Handle through_broadcast(Handle map, const Shape& shape, const Shape& source) {
    return shape == source ? map : through(map, View::broadcast(source, shape), source);
  }
  Handle through_reshape(Handle map, const Shape& shape, const Shape& source, Handle source_vertex);
  Handle through_window(Handle map, const Window& window, const Shape& source);

  bool same(Handle a, Handle b) const;
  int count_reshapes(Handle map) const;

  /// Turns a leaf's layout into the loop's. If strides cannot follow some reshape, returns that
  /// reshape's source vertex; otherwise `none`.
  Handle locate(Handle map, Layout& layout) const;

  /// A layout that takes its stride along each axis once for so many positions.
  struct Repeating {
    Layout layout;
    Dims repeats;
  };
  /// For a reshape that defeats `locate` by joining broadcast axes to those before them, as with a
  /// scale for each group or block of weights. Absent unless the joined axes become `allowed` axes
  /// of the loop.
  std::optional<Repeating> locate_repeating(Handle map, Layout layout, AxisSet allowed) const;

 private:
  struct Step {
    View view;
    /// If a reshape lies above `view`: its source, its shape and the map to it.
    Handle source_vertex = none;
    Shape reshaped = {};
    Handle outer = none;
    /// If one lies above `view` instead, `outer` is the map to its windows.
    std::optional<Window> window = {};

    bool is_last() const { return source_vertex == none && !window; }
  };

  Handle add(const Step& map) { return append(all_, map); }
  /// Returns the map whose reshape strides cannot follow, with `layout` just beneath it.
  Handle follow(Handle map, Layout& layout) const;

  /// Takes a layout from just beneath the reshape of `step` to the loop.
  bool pass(const Step& step, Layout& layout) const;
  /// The same for one whose `inner` axes repeat the elements of the axes before them.
  std::optional<Repeating> pass_repeating(const Step& step, const Layout& layout, const Axes& inner,
                                          AxisSet allowed) const;

  std::vector<Step> all_;
};

/// The ways to write a layout as the sum of two, for a reshape that joins an axis along which it
/// stands still, that of the pages, to another. The first then steps evenly through both, and the
/// second takes that back at each page.
std::vector<std::pair<Layout, Layout>> split_pages(const Layout& layout);

}  // namespace fusewise::fuse
