#pragma once

// The shape that attention's backward pass takes in one of its two kernels.

#include "cuda/contract/multiplier.hpp"
#include "kernel/attention.hpp"

namespace fusewise::gpu {

/// backward_tiles.cuh has the terms.
struct BackwardTiling {
  static constexpr std::size_t max_passes = 3;

  struct Pass {
    bool owns_keys;
    /// Whether it sums the gradient of its rows' queries or keys, and of their values.
    bool has_head_sums;
    bool has_value_sums;
    int block_columns = 0;
    /// Whether its sums are short, which leaves registers for two blocks to overlap.
    bool is_light = false;
    int stages = 0;
    int row_stages = 1;
    std::int64_t blocks = 0;
  };

  BackwardTiling(kernel::AttentionLoop parts, const Chip& chip, Multiplier multiplier);

  /// Of what one copy of TMA takes.
  int box_rows() const;

  Multiplier multiplier;
  bool uses_wgmma;
  /// The head sizes in shared memory.
  int padded_head;
  int padded_values;
  /// Those that own keys come first, since their tiles take longer.
  std::vector<Pass> passes;
  int tile_rows = 0;
  int threads = 0;
  int shared_bytes = 0;
};

}  // namespace fusewise::gpu
