#pragma once

#include "cuda/codegen/access.hpp"
#include "cuda/runtime/chip.hpp"
#include "kernel/regions.hpp"

namespace fusewise::gpu {

/// How rows are shared among threads, in the terms of rows.cuh.
struct RowTiling {
  RowTiling(const kernel::Loop& loop, const kernel::Nest& nest);

  bool is_across;
  /// A row with several axes is numbered as one, with each but the last padded to a power of two.
  /// Its pairwise tree is then that of reducing them in turn.
  std::int64_t length;
  /// The bits of that number that count along the first axis and along the second, if another
  /// follows.
  std::array<int, 2> axis_bits = {};
  /// Whether that padding leaves gaps.
  bool has_gaps = false;
  int lanes = 1;
  int width = 1;
  int steps = 1;
  /// The subwarps that share a row, in each of its blocks.
  int subwarps = 1;
  /// Across rows, the rows of a block lie side by side. Along them only short rows share a block.
  int rows_per_block = 1;
  /// Across rows, the `lanes` neighbours that a thread takes count as one. So does a run of rows
  /// that are summed.
  std::int64_t rows = 0;
  /// The blocks, or clusters, for one part of every row.
  std::int64_t row_blocks = 0;
  std::int64_t tiles = 0;
  /// If order matters, a thread that takes several tiles takes 2^`stack_depth` at most.
  int stack_depth = 0;
  int accumulator_word_bytes;

  Access access_of(const kernel::Loop& loop, const kernel::Operand& operand) const;
  /// Lowers `lanes` to the widest vectors in which every bulk operand can move.
  void narrow_lanes(const kernel::Loop& loop);
  int threads() const { return subwarps * rows_per_block * (is_across ? 1 : width); }
  int row_lanes() const { return is_across ? lanes : 1; }
  int tile_length() const { return is_across ? steps : width * lanes * steps; }
};

/// The same for a row program.
struct RowShape : RowTiling {
  RowShape(const kernel::Loop& loop, const kernel::Nest& nest, const Chip& chip);

  /// If not 0, a row is one tile, and ends within this many steps.
  int used_steps = 0;
  int cluster_blocks = 1;
  /// The most that the kernel is compiled for.
  int max_threads = block_threads;
  /// The blocks that must fit on a multiprocessor.
  int min_blocks = 1;

  /// How many rows ahead a cluster prefetches.
  std::int64_t prefetch_distance = 0;
  std::int64_t tiles_per_part = 0;
  /// Across rows, the neighbouring tiles that one thread takes.
  std::int64_t tiles_per_thread = 1;
  /// The partial results of a row that shared memory holds, and how many of the workspace's a
  /// thread combines into one of those.
  int max_partials = 1;
  int partials_per_thread = 1;

  int kept_word_bytes;
  bool keeps_values = false;

  bool packs_steps(const kernel::Loop& loop, const kernel::Operand& operand) const;
  std::int64_t parts() const { return ceil_divide(tiles, tiles_per_part); }
  bool is_looped() const { return tiles > std::int64_t{subwarps} * cluster_blocks; }
  /// Whether some subwarp has less than a whole tile.
  bool has_partial_tile() const {
    return has_gaps || length % tile_length() != 0 ||
           tiles < std::int64_t{subwarps} * cluster_blocks;
  }
};

/// Powers of two, up to `most`.
int power_at_least(std::int64_t n, int most);
int power_at_most(std::int64_t n, int most);

/// The extents of a row's axes, in the order that they are reduced.
Shape row_extents(const kernel::Loop& loop);

/// Whether a row program with `Loop::outer_reduced` axes is quicker as one kernel than as several.
bool suits_rows(const kernel::Loop& loop);

/// Whether an operand moves along the rows, and is a sizeable share of the traffic.
bool is_bulk_in_rows(const kernel::Loop& loop, const kernel::Operand& operand);

}  // namespace fusewise::gpu
