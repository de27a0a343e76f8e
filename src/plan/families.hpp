#pragma once

#include "plan/dag.hpp"

namespace fusewise::kernel {

/// In a request over many tensors, names for each vertex one that stands for all the work on the
/// same tensors. If each family keeps to its own kernels, those come out alike and share launches.
/// It is empty for other requests.
std::pmr::vector<Handle> find_families(const Request& request, const Dag& dag,
                                       std::pmr::memory_resource& arena);

}  // namespace fusewise::kernel
