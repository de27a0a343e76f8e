#include "plan/families.hpp"

#include <numeric>

namespace fusewise::kernel {

std::pmr::vector<Handle> find_families(const Request& request, const Dag& dag,
                                       std::pmr::memory_resource& arena) {
  constexpr std::size_t few = 12;
  bool has_many = request.roots.size() > few;
  for (Handle vertex = 0; vertex < dag.size(); ++vertex) {
    has_many = has_many || dag.node(vertex).inputs.size() > few;
  }
  std::pmr::vector<Handle> parents(&arena);
  if (!has_many || request.computes_scalars) return parents;

  parents.resize(static_cast<std::size_t>(dag.size()));
  std::iota(parents.begin(), parents.end(), 0);
  const auto head = [&](Handle vertex) {
    while (parents[vertex] != vertex) vertex = parents[vertex] = parents[parents[vertex]];
    return vertex;
  };
  for (Handle vertex = 0; vertex < dag.size(); ++vertex) {
    const Node& node = dag.node(vertex);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      // What is broadcast, such as a shared scale, relates nothing.
      const Handle input = dag.input(vertex, i);
      if (input != none && element_count(node.inputs[i]->shape) >= element_count(node.shape)) {
        parents[head(vertex)] = head(input);
      }
    }
  }
  for (Handle vertex = 0; vertex < dag.size(); ++vertex) parents[vertex] = head(vertex);
  return parents;
}

}  // namespace fusewise::kernel
