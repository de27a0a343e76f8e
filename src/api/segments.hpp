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

struct Places {
  std::size_t axis;
  std::int64_t extent;
  ops::Reducer reducer;
  /// Whether the caller spends time on each anyway, even if no index names it.
  bool are_all_visited;
};

/// Indices that are not from 0 to `extent - 1` become `extent`.
Expr keys_of(const Expr& indices, std::int64_t extent);

/// `indices` and `values` have one rank, and broadcast. The axis after that of the places has an
/// extent of 1. The indices are int64, and those that name no place are dropped.
SegmentTotals reduce_by_index(const Expr& indices, const Expr& values, const Places& places);

}  // namespace fusewise
