#include "rewrite/passes.hpp"

namespace fusewise::rewrite {

Graph expand_composites(Graph graph, const Setting& setting) {
  // A definition may use other composites.
  while (graph.has_any(kinds_of<Node::Composite>)) {
    graph = apply_rule(std::move(graph), kinds_of<Node::Composite>, [&](const Expr& expr) {
      const Node::Composite& composite = *node_of(expr).as<Node::Composite>();
      const auto summing = composite.definition->expand_with_summing_sorts;
      const auto expand =
          setting.sorts_can_sum && summing != nullptr ? summing : composite.definition->expand;
      return expand(node_of(expr).inputs, composite);
    });
  }
  return graph;
}

}  // namespace fusewise::rewrite
