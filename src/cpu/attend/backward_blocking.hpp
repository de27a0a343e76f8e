#pragma once

#include "cpu/attend/blocking.hpp"

namespace fusewise::host {

/// How attention's backward pass is cut up. Nothing here changes a result's bits.
///
/// A thread takes a tile of one head's queries through the keys, one span at a time. Each strip of
/// the tile keeps its scores in L1 until their gradients are multiplied by the keys. The weights
/// and those gradients are also packed as right matrices, which the whole tile then multiplies by
/// its transposed cotangents and queries.
struct BackwardBlocking {
  /// So a strip skips all of a span, or else only its end.
  static constexpr std::int64_t span_keys = kernel::granule_keys;
  static constexpr std::int64_t max_tile_rows = 192;

  /// Some tiles of a key head, counted through its group, against some keys.
  struct Task {
    std::int64_t key_head;
    Interval tiles;
    Interval keys;
    bool sums_queries;
    bool sums_keys;
  };

  explicit BackwardBlocking(kernel::AttentionLoop parts);

  std::int64_t task_count() const { return key_task_count() + heads * query_tasks; }
  std::int64_t key_task_count() const {
    return heads * ceil_divide(keys, task_keys) * (has_key_tasks ? 1 : 0);
  }
  Task task(std::int64_t number) const;

  /// Of a right matrix with K of this length.
  std::int64_t panel_bytes(std::int64_t k) const {
    return micro.packed_bytes(round_up(k, micro.k_multiple()) * micro.columns);
  }
  std::int64_t weights_panel_bytes() const { return panel_bytes(max_tile_rows); }
  /// Whether the weights are rounded to 16 bits, and must then be packed from plain rows.
  bool rounds() const { return micro.kind == MicroKernel::Kind::tensor_core; }

  MicroKernel micro;
  std::int64_t keys;
  /// The key heads of all the batch.
  std::int64_t heads;
  std::int64_t tile_rows;
  std::int64_t tiles_of_head;
  std::int64_t tiles_of_group;
  int threads;

  /// A task that has a whole key head finds every gradient from the same scores. Where the heads
  /// are too few for that, some tasks have `task_keys` keys, and others have a tile.
  bool has_key_tasks;
  std::int64_t task_keys;
  bool key_tasks_sum_queries;
  /// Of each key head.
  std::int64_t query_tasks = 0;
};

}  // namespace fusewise::host
