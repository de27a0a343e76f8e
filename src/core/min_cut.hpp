#pragma once

#include <cstddef>
#include <vector>

namespace fusewise {

/// A directed graph whose edges have capacities, which may be infinite.
class FlowNetwork {
 public:
  explicit FlowNetwork(std::size_t vertices) : edges_from_(vertices) {}

  void add_edge(std::size_t from, std::size_t to, double capacity);
  /// For each vertex, whether it is on the source's side of a minimum cut, which must be finite. Of
  /// several such cuts it takes the nearest to the source. This uses up the capacities.
  std::vector<bool> min_cut(std::size_t source, std::size_t sink);

 private:
  struct Edge {
    std::size_t to;
    double room;
  };

  /// The fewest edges with room that lead to each vertex, or -1.
  std::vector<int> distances_from(std::size_t source) const;
  void fill_shortest_paths(std::size_t source, std::size_t sink, const std::vector<int>& distances);

  /// Edge `i ^ 1` is the reverse of edge `i`.
  std::vector<Edge> edges_;
  std::vector<std::vector<std::size_t>> edges_from_;
};

}  // namespace fusewise
