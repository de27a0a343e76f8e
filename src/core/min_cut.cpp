// Dinic's algorithm for the maximum flow.

#include "core/min_cut.hpp"

#include <algorithm>

namespace fusewise {

void FlowNetwork::add_edge(std::size_t from, std::size_t to, double capacity) {
  edges_from_[from].push_back(edges_.size());
  edges_.push_back({to, capacity});
  edges_from_[to].push_back(edges_.size());
  edges_.push_back({from, 0});
}

std::vector<int> FlowNetwork::distances_from(std::size_t source) const {
  std::vector<int> distances(edges_from_.size(), -1);
  distances[source] = 0;
  std::vector<std::size_t> queue{source};
  for (std::size_t next = 0; next < queue.size(); ++next) {
    for (const std::size_t edge : edges_from_[queue[next]]) {
      const auto [to, room] = edges_[edge];
      if (room == 0 || distances[to] >= 0) continue;
      distances[to] = distances[queue[next]] + 1;
      queue.push_back(to);
    }
  }
  return distances;
}

void FlowNetwork::fill_shortest_paths(std::size_t source, std::size_t sink,
                                      const std::vector<int>& distances) {
  std::vector<std::size_t> path, tried(edges_from_.size());
  const auto end_of_path = [&] { return path.empty() ? source : edges_[path.back()].to; };
  const auto room_in = [&](std::size_t edge) { return edges_[edge].room; };
  while (tried[source] < edges_from_[source].size()) {
    const std::size_t vertex = end_of_path();
    if (vertex == sink) {
      const auto narrowest = std::ranges::min_element(path, {}, room_in);
      const double flow = room_in(*narrowest);
      for (const std::size_t edge : path) {
        edges_[edge].room -= flow;
        edges_[edge ^ 1].room += flow;
      }
      path.erase(narrowest, path.end());
    } else if (tried[vertex] == edges_from_[vertex].size()) {
      path.pop_back();
      ++tried[end_of_path()];
    } else if (const std::size_t edge = edges_from_[vertex][tried[vertex]];
               room_in(edge) > 0 && distances[edges_[edge].to] == distances[vertex] + 1) {
      path.push_back(edge);
    } else {
      ++tried[vertex];
    }
  }
}

std::vector<bool> FlowNetwork::min_cut(std::size_t source, std::size_t sink) {
  std::vector<int> distances = distances_from(source);
  for (; distances[sink] >= 0; distances = distances_from(source))
    fill_shortest_paths(source, sink, distances);
  std::vector<bool> is_reached;
  is_reached.reserve(distances.size());
  for (const int distance : distances) is_reached.push_back(distance >= 0);
  return is_reached;
}

}  // namespace fusewise
