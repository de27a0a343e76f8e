#pragma once

// The shape that attention takes in one of its two kernels.

#include "cuda/contract/multiplier.hpp"
#include "kernel/attention.hpp"

namespace fusewise::gpu {

/// How queries, keys or values reach shared memory.
enum class RowRoute : std::uint8_t {
  tma,
  /// By `cp.async`.
  copied,
  /// The same, from an address that a program finds for each row.
  gathered,
  /// By a program, through registers.
  computed,
};

/// Of each thread of the wgmma kernel. Its warpgroups trade those that they were launched with.
struct AttentionRegisters {
  int launch;
  int producer;
  int consumer;
  int loader;
};

/// tiles.cuh has the terms.
struct AttentionTiling {
  /// A dynamic schedule's counter comes first in the workspace.
  static constexpr int counter_bytes = 256;

  AttentionTiling(kernel::AttentionLoop parts, const Chip& chip, Multiplier multiplier);

  RowRoute route_of(kernel::Part part) const { return routes[static_cast<std::size_t>(part)]; }
  int group_queries() const { return group_rows / packed_heads; }
  int warp_columns() const { return padded_values / column_parts; }
  /// Those that hold sums.
  int warps() const { return row_groups * group_rows / 16 * column_parts; }
  int totals_pitch() const { return static_cast<int>(round_up(warp_columns(), 32)); }
  int totals_bytes() const { return warps() * 16 * totals_pitch() * sum_bytes; }
  int partial_row_bytes() const {
    return static_cast<int>(round_up((padded_values + 2) * sum_bytes, 16));
  }

  Multiplier multiplier;
  bool uses_wgmma;
  int sum_bytes;
  std::array<RowRoute, 3> routes = {};
  int group_rows = 64;
  int row_groups = 1;
  int packed_heads = 1;
  int column_parts = 1;
  int loader_warpgroups = 0;
  /// The head sizes in shared memory.
  int padded_head = 0;
  int padded_values = 0;
  /// The wgmma kernel has so many buffers for keys and as many for values. The other has so many in
  /// all.
  int stages = 2;
  int exchange_bytes = 0;
  bool has_shared_totals = false;
  int shared_bytes = 0;
  int threads = 0;
  AttentionRegisters registers = {};

  /// The tiles of one set of heads, and the sets.
  std::int64_t query_tiles = 0;
  std::int64_t lines = 0;
  /// Whether each chunk of keys has tiles of its own, and a second launch adds their sums.
  bool is_split = false;
  /// Whether blocks claim their tiles from a counter, which an earlier launch resets.
  bool claims_tiles = false;
  std::int64_t tiles = 0;
  std::int64_t blocks = 0;
  std::int64_t workspace_bytes = 0;
};

}  // namespace fusewise::gpu
