#pragma once

#include "cuda/codegen/access.hpp"
#include "cuda/runtime/chip.hpp"
#include "kernel/regions.hpp"

namespace fusewise::gpu {

/// How a row program is shared among threads, in the terms of rows.cuh.
struct RowShape {
  RowShape(const kernel::Loop& loop, const kernel::Nest& nest, const Chip& chip);

  bool is_across;
  std::int64_t length;
  int lanes = 1;
  int width = 1;
  int steps = 1;
  /// Of a team, in each of its blocks.
  int squads = 1;
  int cluster_blocks = 1;
  /// Across rows, the teams of a block lie side by side. Along them only short rows share one.
  int teams_in_block = 1;
  /// The most that the kernel is compiled for.
  int max_threads = block_threads;
  /// The blocks that must fit on a multiprocessor.
  int min_blocks = 1;

  std::int64_t teams = 0;
  std::int64_t groups = 0;
  /// How far ahead a cluster prefetches.
  std::int64_t teams_ahead = 0;
  std::int64_t tiles = 0;
  std::int64_t tiles_per_part = 0;
  /// Across rows, the neighbouring tiles that one squad takes. If order matters, 2^`depth` at most.
  std::int64_t run = 1;
  int depth = 0;
  /// The totals that a team's board holds, and how many of the workspace's make one of them.
  int capacity = 1;
  int gather = 1;

  /// Of the values of folds, and of kept values.
  int fold_word_bytes;
  int kept_word_bytes;
  bool keeps_values = false;

  Access access_of(const kernel::Loop& loop, const kernel::Operand& operand) const;
  int threads() const { return squads * teams_in_block * (is_across ? 1 : width); }
  int row_lanes() const { return is_across ? lanes : 1; }
  int tile_length() const { return is_across ? steps : width * lanes * steps; }
  std::int64_t parts() const { return ceil_divide(tiles, tiles_per_part); }
  bool is_looped() const { return tiles > std::int64_t{squads} * cluster_blocks; }
  /// Whether some squad has less than a whole tile.
  bool is_ragged() const {
    return length % tile_length() != 0 || tiles < std::int64_t{squads} * cluster_blocks;
  }
};

/// Whether an operand moves along the rows, and is a sizeable share of the traffic.
bool is_bulk_in_rows(const kernel::Loop& loop, const kernel::Operand& operand);

}  // namespace fusewise::gpu
