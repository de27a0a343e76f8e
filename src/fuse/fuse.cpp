#include "fuse/fuse.hpp"

#include "fuse/builder.hpp"

namespace fusewise::fuse {

// Whether strides can follow a reshape, a back end takes an epilogue, or an output overwrites an
// input shows only in finished kernels. The nodes at fault are then stored, in a new partition.
Fused fuse(const Request& request) {
  const Dag dag(request);
  std::vector<BitAddress> bases;
  bases.reserve(request.buffers.size());
  for (const kernel::Buffer& buffer : request.buffers) bases.push_back(buffer.address);

  std::vector<bool> must_store(static_cast<std::size_t>(dag.size()));
  for (int attempt = 1;; ++attempt) {
    const Partition partition(dag, must_store);
    Builder built(partition);
    if (built.obstacles.empty()) {
      kernel::Hazards hazards(built.sequence, request.buffers);
      built.obstacles = hazards.find_overwritten(bases, request.given);
      if (built.obstacles.empty())
        return {std::move(built.sequence), std::move(hazards), std::move(built.computed)};
    }
    for (const Handle vertex : built.obstacles) must_store[vertex] = true;

    // Each temporary may defeat another reshape. Giving up on all of them bounds the attempts.
    constexpr int patience = 4;
    for (Handle vertex = 0; attempt == patience && vertex < dag.size(); ++vertex) {
      if (dag.node(vertex).as<Node::Reshape>() != nullptr) must_store[dag.input(vertex, 0)] = true;
    }
  }
}

}  // namespace fusewise::fuse
