#include "rewrite/passes.hpp"

namespace fusewise::rewrite {

Graph expand_composites(Graph graph) {
  bool has_expanded = false;
  graph = apply_rule(std::move(graph), [&](const Expr& expr) -> std::optional<Expr> {
    const auto* composite = node_of(expr).as<Node::Composite>();
    if (composite == nullptr) return {};
    has_expanded = true;
    return composite->definition->expand(node_of(expr).inputs, *composite);
  });
  // A definition may use other composites.
  return has_expanded ? expand_composites(std::move(graph)) : std::move(graph);
}

}  // namespace fusewise::rewrite
