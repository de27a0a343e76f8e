#pragma once

#include "cuda/skeleton.hpp"

namespace fusewise::gpu {

/// How a row program is shared among threads, in the terms of kernels/rows.cuh.
struct RowShape {
  RowShape(const plan::Loop& loop, const plan::Passes& passes, const Chip& chip);

  bool is_across;
  std::int64_t length;
  int lanes = 1;
  int width = 1;
  int steps = 1;
  /// Of a team.
  int squads = 1;
  /// Of a block, and the most that its kernel is compiled for.
  int threads = block_threads;
  int max_threads = block_threads;
  /// The blocks that must fit on a multiprocessor.
  int min_blocks = 1;

  std::int64_t teams = 0;
  std::int64_t groups = 0;
  std::int64_t tiles = 0;
  std::int64_t tiles_per_part = 0;
  /// The totals that a team's board holds, and how many of the workspace's make one of them.
  int capacity = 1;
  int gather = 1;

  /// Of the values of folds, and of kept values.
  int fold_word_bytes;
  int kept_word_bytes;
  bool keeps_values = false;
  /// The shared memory for kept values.
  int kept_bytes = 0;
  /// If not 0, the blocks are no more than this, and each takes many rows.
  std::int64_t resident_blocks = 0;

  int row_lanes() const { return is_across ? lanes : 1; }
  int tile_length() const { return is_across ? steps : width * lanes * steps; }
  std::int64_t parts() const { return ceil_divide(tiles, tiles_per_part); }
  bool is_looped() const { return tiles_per_part > squads || parts() > 1; }
};

/// Whether an operand moves along the rows, and is a sizeable share of the traffic.
bool is_bulk_in_rows(const plan::Loop& loop, const plan::Operand& operand);

}  // namespace fusewise::gpu
