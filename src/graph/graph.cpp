#include "graph/graph.hpp"

#include "core/small_map.hpp"

namespace fusewise {

Graph::Graph(std::pmr::vector<Expr> exprs)
    : exprs_(std::move(exprs)), vertices_(exprs_.get_allocator()), edges_(exprs_.get_allocator()) {
  /// A node whose inputs are being numbered.
  struct Visit {
    Vertex vertex;
    std::size_t next_input;
    /// The edge that leads to it, and its entry among the shared nodes if it has one.
    std::size_t edge;
    Handle* shared;
  };
  constexpr std::size_t typical = 16;
  vertices_.reserve(typical);
  edges_.reserve(2 * typical);
  std::pmr::vector<Visit> stack(exprs_.get_allocator());
  stack.reserve(typical);
  SmallMap shared(exprs_.get_allocator().resource());

  const auto follow = [&](const Expr& expr, std::size_t edge) {
    Handle* const known = expr.internals().use_count() > 1 ? &shared[&node_of(expr)] : nullptr;
    if (known != nullptr && *known != none) {
      edges_[edge] = *known;
      return;
    }
    stack.push_back({{&expr, edges_.size()}, 0, edge, known});
    for (std::size_t i = 0; i < node_of(expr).inputs.size(); ++i) edges_.push_back(none);
  };

  edges_.resize(exprs_.size());
  for (std::size_t root = 0; root < exprs_.size(); ++root) {
    for (follow(exprs_[root], root); !stack.empty();) {
      Visit& visit = stack.back();
      const std::vector<Expr>& inputs = node_of(*visit.vertex.expr).inputs;
      if (const std::size_t next = visit.next_input++; next < inputs.size()) {
        follow(inputs[next], visit.vertex.first_edge + next);
        continue;
      }
      edges_[visit.edge] = size();
      if (visit.shared != nullptr) *visit.shared = size();
      vertices_.push_back(visit.vertex);
      stack.pop_back();
    }
  }
}

}  // namespace fusewise
