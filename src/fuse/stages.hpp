#pragma once

#include "fuse/partition.hpp"
#include "fuse/placement.hpp"

namespace fusewise::fuse {

/// A part of a graph, which reads what earlier parts have stored as it reads any tensor.
struct Stage {
  /// What one of its buffers is to the whole plan.
  struct Home {
    std::size_t buffer = scratch_buffer;
    /// Among those that stages share, if a later stage reads it.
    Handle temporary = none;
  };

  Graph graph;
  std::vector<Buffer> buffers;
  std::vector<Home> homes;
  /// As in `Request`.
  std::size_t given = 0;
  std::size_t callers_outputs = 0;
};

struct Stages {
  std::vector<Stage> in_order;
  /// One that is an output of the plan is empty, and only orders the kernels that touch it.
  std::vector<Temporary> shared;
};

/// Cuts a graph around its products, so that each piece is a formula of a few kernels.
Stages split_into_stages(const Request& request, std::span<const Piece> early_puts);

}  // namespace fusewise::fuse
