#include "graph/graph.hpp"

#include "core/numbering.hpp"

namespace fusewise {

Graph::Graph(std::pmr::vector<Expr> exprs)
    : exprs_(std::move(exprs)), vertices_(exprs_.get_allocator()), edges_(exprs_.get_allocator()) {
  constexpr std::size_t typical = 16, unshared = SIZE_MAX;
  /// A node whose inputs are being numbered.
  struct Visit {
    Vertex vertex;
    /// The edge that leads to it, and its number among the nodes with several owners.
    std::size_t edge;
    std::size_t number;
    std::size_t next_input = 0;
  };
  vertices_.reserve(typical);
  edges_.reserve(2 * typical);
  std::pmr::vector<Visit> stack(exprs_.get_allocator());
  stack.reserve(typical);
  Numbering number_of(exprs_.get_allocator().resource());
  std::pmr::vector<Handle> shared(exprs_.get_allocator());

  const auto finish = [&](const Visit& visit) {
    edges_[visit.edge] = size();
    if (visit.number != unshared) shared[visit.number] = size();
    kinds_ |= 1U << node_of(*visit.vertex.expr).kind.index();
    vertices_.push_back(visit.vertex);
  };
  const auto follow = [&](const Expr& expr, std::size_t edge) {
    const Node& node = node_of(expr);
    const Visit visit{{&expr, edges_.size()},
                      edge,
                      expr.internals().use_count() > 1 ? number_of(&node) : unshared};
    if (visit.number < shared.size()) {
      edges_[edge] = shared[visit.number];
      return;
    }
    if (visit.number != unshared) shared.push_back(none);
    if (node.inputs.empty()) return finish(visit);
    stack.push_back(visit);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) edges_.push_back(none);
  };

  edges_.resize(exprs_.size());
  for (std::size_t root = 0; root < exprs_.size(); ++root) {
    for (follow(exprs_[root], root); !stack.empty();) {
      Visit& visit = stack.back();
      const std::vector<Expr>& inputs = node_of(*visit.vertex.expr).inputs;
      if (const std::size_t next = visit.next_input++; next < inputs.size()) {
        follow(inputs[next], visit.vertex.first_edge + next);
      } else {
        finish(visit);
        stack.pop_back();
      }
    }
  }
}

Graph graph_of(std::initializer_list<std::span<const Expr>> groups) {
  std::pmr::vector<Expr> roots;
  for (const std::span<const Expr> group : groups)
    roots.insert(roots.end(), group.begin(), group.end());
  return Graph(std::move(roots));
}

Graph copy_of(const Graph& graph) {
  std::pmr::vector<Expr> roots;
  for (const Handle root : graph.roots()) roots.push_back(graph.expr(root));
  return Graph(std::move(roots));
}

}  // namespace fusewise
