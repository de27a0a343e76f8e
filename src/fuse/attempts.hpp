#pragma once

#include "fuse/partition.hpp"

namespace fusewise::fuse {

struct Kernels {
  Sequence sequence;
  std::vector<Temporary> temporaries;
  /// The scalars that they need the host to compute.
  std::pmr::vector<Expr> computed;
};

/// Partitions a graph and builds its kernels, again and again until those meet no obstacle.
std::optional<Kernels> find_kernels(const Request& request);

}  // namespace fusewise::fuse
