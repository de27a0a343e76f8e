#pragma once

#include "fuse/partition.hpp"

namespace fusewise::fuse {

struct Kernels {
  Sequence sequence;
  std::vector<Temporary> temporaries;
  /// The scalars that they need the host to compute.
  std::pmr::vector<Expr> computed;
};

/// The vertices whose loads could see what the kernels write to the caller's outputs.
std::vector<Handle> find_overwritten(const Sequence& sequence, const Request& request);

/// Partitions a graph and builds its kernels, again and again until those meet no obstacle.
std::optional<Kernels> find_kernels(const Request& request);

}  // namespace fusewise::fuse
