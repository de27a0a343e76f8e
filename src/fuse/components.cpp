#include <numeric>

#include "fuse/dag.hpp"

namespace fusewise::fuse {

std::vector<Handle> find_components(const Dag& dag) {
  constexpr std::size_t few = 12;
  const Graph& graph = dag.request.graph;
  bool has_many = graph.roots().size() > few;
  for (Handle vertex = 0; vertex < dag.size(); ++vertex)
    has_many = has_many || graph.inputs(vertex).size() > few;
  if (!has_many || dag.request.computes_scalars) return {};

  std::vector<Handle> parents(static_cast<std::size_t>(dag.size()));
  std::iota(parents.begin(), parents.end(), 0);
  const auto head = [&](Handle vertex) {
    while (parents[vertex] != vertex) vertex = parents[vertex] = parents[parents[vertex]];
    return vertex;
  };
  for (Handle vertex = 0; vertex < dag.size(); ++vertex) {
    for (const Handle input : graph.inputs(vertex)) {
      // What is broadcast, such as a shared scale, relates nothing.
      if (!dag.is_scalar_argument(input) && graph.expr(input).size() >= graph.expr(vertex).size()) {
        parents[head(vertex)] = head(input);
      }
    }
  }
  for (Handle vertex = 0; vertex < dag.size(); ++vertex) parents[vertex] = head(vertex);
  return parents;
}

}  // namespace fusewise::fuse
