#pragma once

#include "cpu/attend/blocking.hpp"
#include "cpu/attend/part_kernel.hpp"

namespace fusewise::host {

/// Some rows of a key head, in the order that `AttentionBlocking` gives them.
struct TileRows {
  Interval rows;
  std::int64_t group;
  /// With a `group` of 1, they are the queries of this head.
  std::int64_t head = 0;

  std::int64_t size() const { return rows.size(); }

  /// `row` counts from the first of these.
  Position position(std::int64_t row, std::int64_t key = 0) const {
    row += rows.first;
    if (group == 1) return {{head, row, key, 0}};
    return {{row % group, row / group, key, 0}};
  }

  /// Visits planes of at most `most` rows that cover them, each with the number of its first row.
  void for_each_plane(std::int64_t columns, std::int64_t most, const auto& visit) const {
    for (std::int64_t row = 0; row < size();) {
      Plane plane{position(row), Along::queries, std::min(size() - row, most), columns};
      if (group > 1) {
        plane.row_axis = Along::group;
        plane.rows = std::min(plane.rows, group - plane.first[Along::group]);
      }
      visit(plane, row);
      row += plane.rows;
    }
  }
};

}  // namespace fusewise::host
