#pragma once

#include "cpu/attend/blocking.hpp"

namespace fusewise::host {

/// A thread's memory, which lasts until its task ends.
struct AttentionBuffers {
  /// It is a multiple of a panel's columns, and of a tensor core's step.
  static constexpr std::int64_t stage_rows = 32;

  AttentionBuffers(kernel::AttentionLoop parts, const AttentionBlocking& blocking,
                   std::int64_t tile_rows);

  /// If not, each strip is done with a chunk at once, and all use the same `sums`.
  bool keeps_sums;

  // For a tile.
  Rows queries;
  Rows totals;
  Rows sums;
  // For a span. With few rows there are none.
  std::uintptr_t packed_keys = 0;
  std::uintptr_t packed_values = 0;
  // For a strip, from the span's first key on. The mask has a byte for each score.
  Rows scores;
  Rows allowed;

  Rows stage;
  /// With a row for each feature.
  Rows transposed_stage;
};

}  // namespace fusewise::host
