// Combines the values that have equal indices, with no atomics. A stable sort makes a segment of
// each index's values, and a segment is reduced in the order that `sum` would take for it alone.

#pragma once

#include "graph/build.hpp"

namespace fusewise {

struct SegmentTotals {
  Expr totals;
  /// Whether each has any value.
  Expr exist;
  /// If absent, there is a total for each index, in order. Otherwise these are their indices, which
  /// are distinct, or `extent` where none exists.
  std::optional<Expr> indices = {};
};

/// `indices` and `values` have one rank, and broadcast. The axis after `axis` has an extent of 1.
/// The indices are int64, and those that are not from 0 to `extent - 1` are dropped.
SegmentTotals reduce_by_index(const Expr& indices, const Expr& values, std::size_t axis,
                              std::int64_t extent, ops::Reducer reducer);

}  // namespace fusewise
