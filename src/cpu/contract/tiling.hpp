#pragma once

#include "cpu/contract/micro_kernel.hpp"
#include "cpu/contract/reading.hpp"

namespace fusewise::host {

/// How a product is cut into blocks of its result, which threads take whole. Nothing here changes a
/// sum's bits.
///
/// For each block of K, a block's right matrix is packed to stay in L2. Then each strip of rows, a
/// tile high, stays in L1 while it meets all the panels. After the last block of K, the epilogue
/// runs on the strip's sums.
struct Tiling {
  explicit Tiling(kernel::ProductLoop parts);

  std::int64_t row_blocks() const { return ceil_divide(rows, block_rows); }
  std::int64_t column_blocks() const { return ceil_divide(columns, block_columns); }
  std::int64_t block_count() const { return batches * row_blocks() * column_blocks(); }
  /// Whether all of a product stays in L1. It is then packed, and finished, by one call each.
  bool is_small() const;
  /// Whether a thread that has done its share takes blocks from others, which may share a core.
  bool steals_blocks() const;
  /// The rows that are packed at a time.
  int packed_rows() const;
  /// Of a block's sums, which are padded to whole tiles.
  std::int64_t sums_pitch() const;
  std::int64_t sums_rows() const { return round_up(block_rows, micro.rows); }
  /// For one right factor.
  std::int64_t sums_bytes() const { return sums_rows() * sums_pitch(); }

  /// The side that is packed as the left one. It is the right if that has only a few columns. The
  /// rest of these names follow it.
  kernel::Side left_side;
  std::int64_t batches;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t k;
  Reading left;
  std::vector<Reading> rights;
  /// If so, the right matrices are never packed.
  bool has_few_rows;
  MicroKernel micro;
  /// Whether the rows are so few that the next block of the right matrices must arrive from memory
  /// while they are multiplied. The blocks are then narrower, to leave it room.
  bool prefetches_right;

  std::int64_t block_rows = 0;
  std::int64_t block_columns = 0;
  int threads = 1;
  /// Whether the threads take chunks of K instead. Their sums are added in order afterwards.
  bool shares_chunks = false;
  /// Whether a block's rows stay packed, along all of K, for the thread's next block.
  bool keeps_left = false;

  /// An operand whose matrices lie end to end.
  struct BatchRun {
    std::size_t operand;
    /// In bytes: of a matrix, and of the part that is prefetched for each row of the batch before.
    std::int64_t step;
    std::int64_t bytes_per_row;
  };
  /// Only for many batches of one block each, which do not all stay in L2.
  std::vector<BatchRun> batch_runs;
};

/// Whether computing a factor each time that it is packed costs less than storing it.
bool prologue_pays(kernel::ProductLoop parts, const kernel::Factor& factor);

}  // namespace fusewise::host
