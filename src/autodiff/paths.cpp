#include "autodiff/paths.hpp"

#include "graph/backward.hpp"
#include "graph/graph.hpp"

namespace fusewise::autodiff {
namespace {

bool stops(const Node& node) {
  const auto* composite = node.as<Node::Composite>();
  return composite != nullptr && &composite->definition->differentiate == &has_no_gradient;
}

}  // namespace

Paths find_paths(std::span<const Expr> outputs, std::span<const Expr> parameters,
                 const std::vector<bool>& wanted) {
  const Graph graph({outputs.begin(), outputs.end()});
  std::vector<bool> varies, has_stop;
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    const Node& node = graph.node(vertex);
    const auto any_input = [&](const std::vector<bool>& flags) {
      return std::ranges::any_of(graph.inputs(vertex), [&](Handle input) { return flags[input]; });
    };
    const auto* parameter = node.as<Node::Parameter>();
    varies.push_back(kind_of(node.dtype) >= Kind::floating && !stops(node) &&
                     (parameter != nullptr ? wanted[parameter->position] : any_input(varies)));
    has_stop.push_back(stops(node) || any_input(has_stop));
  }

  // A sum or a product of no elements is a fill, which has forgotten its operands.
  const bool has_lost_paths = std::ranges::count(parameters, 0, &Expr::size) > 0;
  Paths paths{{}, has_lost_paths ? wanted : std::vector<bool>(wanted.size())};
  std::vector<bool> is_reached(varies.size());
  for (const Handle root : graph.roots()) {
    const bool is_float = kind_of(graph.node(root).dtype) >= Kind::floating;
    paths.to_output.push_back(varies[root] || (has_lost_paths && is_float && !has_stop[root]));
    is_reached[root] = true;
  }
  for (Handle vertex = graph.size(); vertex-- > 0;) {
    if (!is_reached[vertex] || !varies[vertex]) continue;
    for (const Handle input : graph.inputs(vertex)) is_reached[input] = true;
    if (const auto* parameter = graph.node(vertex).as<Node::Parameter>())
      paths.from_parameter[parameter->position] = true;
  }
  return paths;
}

}  // namespace fusewise::autodiff
