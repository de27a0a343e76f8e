// Splitting an axis is always a matter of strides, but joining two is not: one may be broadcast, or
// be cut by a concat. So a formula runs in the finest shape of its operands, and the join is left
// to its output.

#include <algorithm>
#include <ranges>
#include <set>

#include "rewrite/passes.hpp"

namespace fusewise::rewrite {
namespace {

/// The shape that comes from either of two by splitting axes, if there is one.
std::optional<Shape> split_both(const Shape& a, const Shape& b) {
  // The distances at which an axis starts over.
  std::set<std::int64_t> periods;
  for (const Shape* shape : {&a, &b})
    std::ranges::copy(row_major_strides(*shape), std::inserter(periods, periods.end()));
  periods.erase(element_count(a));
  if (periods.size() >= max_rank) return std::nullopt;
  Shape fine;
  for (std::int64_t outer = element_count(a);
       const std::int64_t period : std::views::reverse(periods)) {
    if (outer % period != 0) return std::nullopt;
    fine.push_back(std::exchange(outer, period) / period);
  }
  return fine;
}

struct Beneath {
  /// Its elements do not all come from the same position of dense tensors.
  bool is_uneven = false;
  /// It belongs in the kernel of a reduction, a scan or a product, which has its own shape.
  bool is_anchored = false;
};

using Operands = std::array<Beneath, ops::max_operands>;

/// For each vertex that computes, what lies beneath its operands.
std::vector<Operands> survey(const Graph& graph) {
  std::vector<Operands> operands(static_cast<std::size_t>(graph.size()));
  std::vector<Beneath> all(static_cast<std::size_t>(graph.size()));
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    const Node& node = graph.node(vertex);
    Beneath& own = all[vertex];
    own.is_anchored = node.as<Node::Reduce>() || node.as<Node::Scan>() || node.as<Node::Matmul>() ||
                      node.as_attention() || node.as<Node::Sort>();
    own.is_uneven = node.as<Node::Concat>() || node.as_attention();
    for (std::size_t i = 0; const Handle input : graph.inputs(vertex)) {
      if (node.as<Node::Compute>() != nullptr) operands[vertex][i++] = all[input];
      const std::int64_t size = graph.expr(input).size();
      const bool broadcasts = size > 1 && size < element_count(node.shape);
      own.is_uneven = own.is_uneven || broadcasts || (size > 1 && all[input].is_uneven);
      own.is_anchored = own.is_anchored || all[input].is_anchored;
    }
  }
  return operands;
}

/// The shape in which to compute a node, if one of its operands joins axes that are uneven.
std::optional<Shape> find_finer_shape(const Node& node, const Operands& operands) {
  Shape finest = node.shape;
  for (std::size_t i = 0; i < node.inputs.size() && element_count(node.shape) > 1; ++i) {
    const Node& operand = node_of(node.inputs[i]);
    if (operand.shape != node.shape) continue;
    if (operand.as<Node::Reshape>() == nullptr || !operands[i].is_uneven) {
      if (operands[i].is_anchored) return std::nullopt;
      continue;
    }
    const Shape& source = operand.inputs[0].shape();
    const std::optional<Shape> both = split_both(source, finest);
    if (!both) return std::nullopt;
    // The source's own shape may have axes of 1, which its reductions need.
    if (both->size() > split_both(finest, finest).value_or(finest).size())
      finest = both == split_both(source, source) ? source : *both;
  }
  return finest != node.shape ? std::optional(finest) : std::nullopt;
}

Expr in_shape(const Expr& operand, const Shape& coarse, const Shape& fine) {
  const Node& node = node_of(operand);
  if (node.shape.empty()) return operand;
  if (node.as<Node::Reshape>() != nullptr && node.shape == coarse)
    return reshape_node(node.inputs[0], fine);
  return reshape_node(view_node(operand, View::broadcast(node.shape, coarse)), fine);
}

}  // namespace

Graph hoist_reshapes(Graph graph) {
  if (!graph.has_any(kinds_of<Node::Reshape>)) return graph;
  const std::vector<Operands> all = survey(graph);
  return apply_rule(std::move(graph), kinds_of<Node::Compute>,
                    [&](const Expr& expr, Handle vertex) -> std::optional<Expr> {
                      const Node& node = node_of(expr);
                      const std::optional<Shape> fine = find_finer_shape(node, all[vertex]);
                      if (!fine) return {};
                      std::vector<Expr> operands;
                      operands.reserve(node.inputs.size());
                      for (const Expr& operand : node.inputs)
                        operands.push_back(in_shape(operand, node.shape, *fine));
                      return reshape_node(compute_node(*node.as<Node::Compute>(), node.dtype,
                                                       std::move(operands), node.flags()),
                                          node.shape);
                    });
}

}  // namespace fusewise::rewrite
