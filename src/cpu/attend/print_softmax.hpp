// The steps of kernel/online_softmax.hpp that lie between and after the two products.
#pragma once

#include "cpu/attend/dropout.hpp"
#include "ir/program.hpp"

namespace fusewise::host {

/// The arguments of these functions, which take a strip of rows:
///
///   `hide` sets the scores that `allowed` has a 0 for to -inf.
///   `raise` moves the references as the keys require, which are those of one block.
///   `weigh` turns scores into packed weights, up to the next block that must move a reference.
///   They go to the start of the scores' rows.
///   `merge` adds a chunk's sums to the totals.
struct SoftmaxCall {
  /// Both at the span's first key. `allowed` has a byte for each key of the span.
  std::uintptr_t scores = 0;
  std::uintptr_t allowed = 0;
  std::int64_t rows = 0;
  /// From the span's first, in multiples of `AttentionBlocking::lanes`. `weigh` sets the end to
  /// where it stopped.
  std::int64_t first_key = 0;
  std::int64_t end_key = 0;
  /// `RowSums`.
  std::uintptr_t sums = 0;
  std::uintptr_t totals = 0;
  /// If not, `raise` starts the chunk, and leaves the sums of values unset.
  std::int64_t has_sums = 0;
  /// Of `SoftmaxScale`. A double holds either dtype's exactly.
  double unit = 0;
  double rate = 0;
  DropoutCall dropout = {};
};

/// `result_port` is that of the weight program.
void print_softmax(LlvmText& text, const kernel::Attention& attention,
                   const AttentionBlocking& blocking, const ir::Program& weight,
                   std::size_t result_port);

}  // namespace fusewise::host
