#include "ops/catalogue.hpp"
#include "ops/exponential.hpp"
#include "rewrite/passes.hpp"

namespace fusewise::rewrite {
namespace {

bool is_less_its_maximum(const Node& node) {
  if (!node.applies(ops::row(ops::Code::subtract).definition) ||
      kind_of(node.dtype) != Kind::floating)
    return false;
  const Node& subtrahend = node_of(node.inputs[1]);
  const auto* reduce = subtrahend.as<Node::Reduce>();
  return reduce != nullptr && reduce->reducer == ops::Reducer::max &&
         subtrahend.inputs[0].internals() == node.inputs[0].internals();
}

}  // namespace

Graph specialize_exp(Graph graph) {
  if (!graph.has_any(kinds_of<Node::Reduce>)) return graph;
  return apply_rule(
      std::move(graph), kinds_of<Node::Compute>, [](const Expr& expr) -> std::optional<Expr> {
        const Node& node = node_of(expr);
        if (!node.applies(ops::row(ops::Code::exp).definition) ||
            !is_less_its_maximum(node_of(node.inputs[0])))
          return {};
        Node::Compute decay = *node.as<Node::Compute>();
        decay.definition = &ops::decay_definition;
        return compute_node(decay, node.dtype, std::vector(node.inputs), node.flags());
      });
}

}  // namespace fusewise::rewrite
