#include <unordered_map>

#include "graph/promotion.hpp"
#include "rewrite/passes.hpp"

namespace fusewise::rewrite {
namespace {

bool reads_wide(const Node& node, std::size_t input) {
  const auto* compute = node.as<Node::Compute>();
  return compute != nullptr && node_of(node.inputs[input]).is_untyped &&
         real_dtype(compute->operand_dtypes[input]) == float64;
}

/// Only an operation names dtypes other than those of its node and its inputs.
Expr widened(const Node& node, std::vector<Expr> inputs) {
  Node::Kind kind = node.kind;
  if (auto* compute = std::get_if<Node::Compute>(&kind)) {
    for (DType& dtype : compute->operand_dtypes) dtype = widen(dtype);
  }
  Node::Flags flags = node.flags();
  flags.is_untyped = false;
  return make_node(kind, widen(node.dtype), node.shape, std::move(inputs), flags);
}

}  // namespace

Graph widen_untyped(Graph graph) {
  bool is_needed = false;
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    const Node& node = graph.node(vertex);
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      is_needed = is_needed || reads_wide(node, i);
  }
  if (!is_needed) return graph;

  std::unordered_map<const Node*, Expr> wide;
  return apply_rule(std::move(graph), all_kinds, [&](const Expr& expr) -> std::optional<Expr> {
    const Node& node = node_of(expr);
    std::vector<Expr> read = node.inputs, widest = node.inputs;
    bool reads_any_wide = false;
    for (std::size_t i = 0; i < read.size(); ++i) {
      if (node_of(read[i]).is_untyped) widest[i] = wide.at(&node_of(read[i]));
      if (reads_wide(node, i)) read[i] = widest[i], reads_any_wide = true;
    }
    const Expr result = reads_any_wide ? with_inputs(node, std::move(read)) : expr;
    if (node.is_untyped) wide.emplace(&node_of(result), widened(node, std::move(widest)));
    return reads_any_wide ? std::optional(result) : std::nullopt;
  });
}

}  // namespace fusewise::rewrite
