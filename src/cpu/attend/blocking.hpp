#pragma once

#include "cpu/contract/micro_kernel.hpp"
#include "kernel/attention.hpp"

namespace fusewise::host {

/// Of keys or of rows.
struct Interval {
  std::int64_t first = 0;
  std::int64_t end = 0;

  std::int64_t size() const { return end - first; }
  bool is_empty() const { return end <= first; }
};

/// A matrix in memory. Its pitch is in bytes.
struct Rows {
  std::uintptr_t address;
  std::int64_t pitch = 0;

  std::uintptr_t operator[](std::int64_t row) const { return address + row * pitch; }
  /// The part from a row and a byte on.
  Rows from(std::int64_t row, std::int64_t byte = 0) const { return {(*this)[row] + byte, pitch}; }
};

/// What a row has summed, of one chunk or in total, as words of the compute dtype.
struct RowSums {
  /// The totals have only one sum of weights, and then their reference as the epilogue takes it.
  static constexpr int weights = 0, scaled_reference = 1;
  static constexpr int reference = kernel::weight_sums, values = 2 * kernel::weight_sums;
};

/// Unless they are portable, 16-bit floats are widened and multiplied as float32.
MicroKernel choose_micro(const kernel::Attention& attention);

/// How attention is cut up. Nothing here changes a result's bits.
///
/// The rows of a key head are its queries, each with all the heads of the group in turn. A thread
/// takes a tile of them through the keys, one span at a time. The span's keys and values are packed
/// to stay in L2. Then each strip of rows, a micro-kernel high, keeps its scores in L1 while they
/// are summed, become weights, and are multiplied by the values.
struct AttentionBlocking {
  /// Both products' left rows have room for so many words.
  static constexpr int max_span_keys = kernel::max_head_size;

  explicit AttentionBlocking(kernel::AttentionLoop parts);

  /// The registers that hold sums while keys are streamed. So many rows are few.
  static int max_streamed_sums();

  int word_bytes() const { return micro.word_bytes(); }
  int register_lanes() const { return micro.columns / 2; }
  /// Calls `visit` with a float of the compute dtype.
  auto with_word(const auto& visit) const { return word_bytes() == 8 ? visit(0.0) : visit(0.0F); }

  /// Of one key head.
  std::int64_t rows;
  MicroKernel micro;
  /// If so, keys and values are never packed, and there is one strip.
  bool has_few_rows;
  int strip_rows;
  /// The softmax takes so many keys at a time. It divides a block.
  int lanes;
  /// It is a multiple of a block, and divides a chunk.
  int span_keys;
  /// The value size, in whole registers.
  std::int64_t value_columns;
  /// Of each key.
  std::int64_t packed_key_bytes;
  std::int64_t packed_value_bytes;
  /// Of the packed queries, and of the scores, which become the packed weights where they are.
  std::int64_t left_pitch;
  /// Of `RowSums`.
  std::int64_t sums_pitch;
};

/// How the threads share a launch.
struct AttentionTasks {
  /// `keys_in_use` is summed over the batch.
  AttentionTasks(kernel::AttentionLoop parts, const AttentionBlocking& blocking,
                 std::int64_t keys_in_use, std::int64_t longest);

  std::int64_t tile_count() const { return heads * tiles_of_head; }

  /// The key heads of all the batch.
  std::int64_t heads;
  std::int64_t tile_rows;
  std::int64_t tiles_of_head;
  int threads;
  /// Of each tile, if the threads take chunks. Those are merged in order afterwards.
  std::int64_t shared_chunks = 0;
};

}  // namespace fusewise::host
