#include "core/min_cut.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace fusewise {
namespace {

struct Edge {
  std::size_t from;
  std::size_t to;
  double capacity;
};

/// `side` has a bit for each vertex that is with the source.
double cost_of(const std::vector<Edge>& edges, unsigned side) {
  double total = 0;
  for (const auto& [from, to, capacity] : edges) {
    if ((side >> from & 1) != 0 && (side >> to & 1) == 0) total += capacity;
  }
  return total;
}

TEST(MinCut, IsTheLeastOfAllCutsAndTheNearestToTheSource) {
  constexpr std::size_t vertices = 8, source = 0, sink = vertices - 1;
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp,bugprone-random-generator-seed)
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<Edge> edges;
    FlowNetwork network(vertices);
    for (int i = 0; i < 24; ++i) {
      Edge edge{random() % vertices, random() % vertices, static_cast<double>(random() % 5)};
      if (edge.from != source && random() % 6 == 0) edge.capacity = INFINITY;
      network.add_edge(edge.from, edge.to, edge.capacity);
      edges.push_back(edge);
    }
    unsigned found = 0;
    for (unsigned bit = 0; const bool is_with_source : network.min_cut(source, sink))
      found |= static_cast<unsigned>(is_with_source) << bit++;
    ASSERT_EQ(found & (1U << source | 1U << sink), 1U << source);
    for (unsigned side = 1; side < 1U << sink; side += 2) {
      const bool holds_found = (side & found) == found;
      const double own = cost_of(edges, side), least = cost_of(edges, found);
      ASSERT_TRUE(own > least || (own == least && holds_found)) << "trial " << trial;
    }
  }
}

}  // namespace
}  // namespace fusewise
