#pragma once

#include "cpu/codegen/access.hpp"
#include "cpu/codegen/lanes.hpp"
#include "cpu/codegen/read_ahead.hpp"

namespace fusewise::host {

/// How a loop is cut into boxes, called blocks, and how a kernel sees each as rows and columns.
struct Blocking {
  explicit Blocking(const kernel::Loop& loop);

  /// Whether the operands outgrow the caches.
  bool is_large = false;
  /// The columns run through this axis and all those within it, which are never cut.
  std::size_t column_axis = 0;
  /// One for each operand.
  std::vector<Access> accesses;
  bool stages = false;
  int threads = 1;
  ReadAhead read_ahead;
  /// Limited only where the loop is large enough to repay a kernel for its short rows.
  int most_lanes = Lanes::unlimited;

  Shape block;
  /// The axes along which blocks follow each other, slowest first.
  Axes order;
  std::int64_t block_count = 1;

  std::int64_t columns_of(const Shape& box) const {
    std::int64_t columns = 1;
    for (std::size_t axis = column_axis; axis < box.size(); ++axis) columns *= box[axis];
    return columns;
  }
};

}  // namespace fusewise::host
