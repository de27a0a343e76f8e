#include "rewrite/passes.hpp"

namespace fusewise::rewrite {

Graph expand_composites(Graph graph) {
  // A definition may use other composites.
  while (graph.has_any(kinds_of<Node::Composite>)) {
    graph = apply_rule(std::move(graph), kinds_of<Node::Composite>, [](const Expr& expr) {
      const Node::Composite& composite = *node_of(expr).as<Node::Composite>();
      return composite.definition->expand(node_of(expr).inputs, composite);
    });
  }
  return graph;
}

}  // namespace fusewise::rewrite
