#include "fuse/attempts.hpp"

#include "fuse/builder.hpp"

namespace fusewise::fuse {
namespace {

constexpr int patience = 4, max_alignments = 8;

/// A product has one epilogue, so all that reduce its runs must be at one level. Returns whether
/// any was not.
bool align_runs(const Partition& partition, std::span<Obstacle> obstacles) {
  std::map<Handle, int> highest;
  for (const Group& group : partition.groups) {
    if (group.run_axis != none)
      highest[group.follows] = std::max(highest[group.follows], group.level);
  }
  bool has_moved = false;
  for (Handle vertex = 0; vertex < partition.dag.size(); ++vertex) {
    if (partition.dag.node(vertex).as<Node::ReduceRuns>() == nullptr) continue;
    const int level = highest[partition.dag.facts(partition.dag.input(vertex, 0)).product];
    has_moved = std::exchange(obstacles[vertex].level, level) != level || has_moved;
  }
  return has_moved;
}

}  // namespace

std::vector<Handle> find_overwritten(const Sequence& sequence, const Request& request) {
  std::vector<BitAddress> bases;
  bases.reserve(request.buffers.size());
  for (const kernel::Buffer& buffer : request.buffers) bases.push_back(buffer.address);
  return Hazards(sequence, request.buffers).find_overwritten(bases, request.given);
}

// Whether strides can follow a reshape, a back end takes an epilogue, or an output overwrites an
// input shows only in finished kernels. The nodes at fault are then stored, in a new partition.
std::optional<Kernels> find_kernels(const Request& request) {
  std::vector<Obstacle> obstacles(static_cast<std::size_t>(request.graph.size()));
  for (int attempt = 0, alignments = 0;;) {
    const Dag dag(request, obstacles);
    Partition partition(dag);
    const auto lacks_product = [](const Group& group) {
      return group.run_axis != none && group.product == none;
    };
    if (std::ranges::any_of(partition.groups, lacks_product)) {
      if (alignments++ < max_alignments && align_runs(partition, obstacles)) continue;
      return std::nullopt;
    }
    Builder built(partition);
    if (built.obstacles.empty() && request.given > 0) {
      for (const Handle vertex : find_overwritten(built.sequence, request))
        built.must_store(vertex);
    }
    if (built.obstacles.empty()) {
      return Kernels{std::move(built.sequence), std::move(partition.temporaries),
                     std::move(built.computed)};
    }
    for (const auto& [vertex, found] : built.obstacles) {
      Obstacle& known = obstacles[vertex];
      known = {known.must_store || found.must_store, std::max(known.inner_axis, found.inner_axis),
               std::max(known.level, found.level),
               static_cast<std::uint8_t>(known.copied_inputs | found.copied_inputs)};
    }
    const auto only_moves = [](const auto& entry) { return entry.second.level > 0; };
    if (std::ranges::all_of(built.obstacles, only_moves)) continue;
    ++attempt;
    // Each temporary may defeat another reshape. Giving up on all of them bounds the attempts.
    for (Handle vertex = 0; attempt == patience && vertex < dag.size(); ++vertex) {
      if (dag.node(vertex).as<Node::Reshape>() != nullptr)
        obstacles[dag.input(vertex, 0)].must_store = true;
    }
  }
}

}  // namespace fusewise::fuse
