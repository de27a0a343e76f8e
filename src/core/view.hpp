#pragma once

#include <array>

#include "core/layout.hpp"

namespace fusewise {

/// A map from the indices of a view to those of its source. Every view but a reshape is one, and
/// so is any composition of them.
struct View {
  /// One index of the source: `start + step * index[axis]`. With a step of 0 it is fixed.
  struct Source {
    std::int64_t start = 0;
    std::int64_t step = 0;
    std::size_t axis = 0;

    /// Of `count` indices, those that reach into [0, extent), as [begin, end). The step is not 0.
    std::pair<std::int64_t, std::int64_t> within(std::int64_t extent, std::int64_t count) const;

    friend bool operator==(const Source&, const Source&) = default;
  };

  Shape shape;
  /// One for each axis of the source; the rest stay zero.
  std::array<Source, max_rank> sources = {};

  friend bool operator==(const View&, const View&) = default;

  static View identity(const Shape& shape) { return broadcast(shape, shape); }
  static View broadcast(const Shape& from, const Shape& to);
  /// `count` indices of one axis, from `start` on.
  static View range(const Shape& source, std::size_t axis, std::int64_t start, std::int64_t count,
                    std::int64_t step = 1);
  /// The `dropped` axes are gone, each fixed at index 0.
  static View without(const Shape& shape, AxisSet dropped);
  /// Repeats a source along `axes` of `shape`, if it has one element for each row along those axes:
  /// if it has the other extents, with or without some of 1.
  static std::optional<View> of_rows(const Shape& rows, const Shape& shape, const Axes& axes);

  /// Makes source axis `source_axis` follow `axis` of the view, whose extent is already set.
  void follow(std::size_t source_axis, std::size_t axis, std::int64_t start = 0,
              std::int64_t step = 1);

  /// The view that results when this one's source is itself `inner`.
  View of(const View& inner) const;
  Layout of(const Layout& source) const;
};

/// The windows along one axis. Index `i` of that axis and index `k` of a new last one read
/// `step * i + dilation * k`, which a `View` cannot express.
struct Window {
  std::size_t axis;
  std::int64_t size;
  std::int64_t step;
  std::int64_t dilation;

  friend bool operator==(const Window&, const Window&) = default;

  Shape of(Shape source) const;
  Layout of(Layout source) const;
};

/// The elements from the first that strides reach to the last.
inline std::int64_t span_of(const Shape& shape, const Strides& strides) {
  std::int64_t span = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    span += (shape[axis] - 1) * std::abs(strides[axis]);
  return span;
}

/// Whether it names more elements than it spans, apart from those that a broadcast repeats.
bool has_overlapping_windows(const Layout& layout);

}  // namespace fusewise
