#include "rewrite/passes.hpp"

namespace fusewise::rewrite {

Graph compose_views(Graph graph) {
  return apply_rule(
      std::move(graph), kinds_of<Node::AffineView, Node::Reshape>,
      [](const Expr& expr) -> std::optional<Expr> {
        const Node& node = node_of(expr);
        const Node& inner = node_of(node.inputs[0]);
        if (node.as_view() != nullptr && inner.as_view() != nullptr) {
          return view_node(inner.inputs[0], node.as_view()->of(*inner.as_view()));
        }
        if (node.as<Node::Reshape>() != nullptr && inner.as<Node::Reshape>() != nullptr) {
          return reshape_node(inner.inputs[0], node.shape);
        }
        return {};
      });
}

}  // namespace fusewise::rewrite
