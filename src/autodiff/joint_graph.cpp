#include "autodiff/joint_graph.hpp"

#include <fusewise/operations.hpp>

#include "autodiff/saving.hpp"
#include "ops/casts.hpp"
#include "rewrite/passes.hpp"

namespace fusewise::autodiff {
namespace {

Graph merged(Graph graph) {
  std::pmr::vector<Expr> compared;  // Only literals are compared here, and they stay equal.
  return rewrite::merge_common_subexpressions(std::move(graph), compared);
}

/// Its roots are the parameters, the outputs, those as they are stored, the cotangents and the
/// gradients.
Graph written_graph(const Joint& joint) {
  std::vector<Expr> stored;
  stored.reserve(joint.outputs.size());
  for (const Expr& y : joint.outputs)
    stored.push_back(is_half(y.dtype()) ? astype(y, y.dtype()) : y);
  return merged(
      graph_of({joint.parameters, joint.outputs, stored, joint.cotangents, joint.gradients}));
}

/// It has a root for each vertex of `written`.
Graph expanded_graph(const Graph& written) {
  std::pmr::vector<Expr> all;
  for (Handle vertex = 0; vertex < written.size(); ++vertex) all.push_back(written.expr(vertex));
  return merged(rewrite::expand_composites(Graph(std::move(all))));
}

constexpr std::uint32_t only_move = kinds_of<Node::AffineView, Node::Window, Node::Reshape>;

}  // namespace

JointGraph::JointGraph(const Joint& joint) : JointGraph(joint, written_graph(joint)) {}

JointGraph::JointGraph(const Joint& joint, const Graph& written)
    : graph(expanded_graph(written)), facts(static_cast<std::size_t>(graph.size())) {
  // Of those that expand to the same, as x and stop_gradient(x) do, the first gives the others.
  for (Handle vertex = written.size(); vertex-- > 0;)
    facts[graph.roots()[vertex]].written = written.expr(vertex);

  std::span<const Handle> roots = written.roots();
  const auto take = [&](std::size_t count) {
    return std::exchange(roots, roots.subspan(count)).first(count);
  };
  const auto facts_of = [&](Handle root) -> Facts& { return facts[graph.roots()[root]]; };
  const std::size_t first_output = joint.parameters.size(), count = joint.outputs.size();
  const std::span held = take(first_output + count), stored = take(count);
  for (const Expr& x : joint.parameters) input_size += static_cast<double>(x.size());
  for (const Expr& y : joint.outputs) output_size += static_cast<double>(y.size());
  // A graph numbers all that is beneath its first roots before anything else.
  for (Handle vertex = held.empty() ? none : std::ranges::max(held); vertex >= 0; --vertex)
    facts_of(vertex).is_forward = facts_of(vertex).is_written_forward = true;
  for (const Handle root : take(joint.cotangents.size())) facts_of(root).has_cotangent = true;
  for (const Handle root : roots) {
    gradients.push_back(graph.roots()[root]);
    facts_of(root).is_needed = true;
  }

  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    const Node& node = graph.node(vertex);
    Facts& own = facts[vertex];
    own.is_exact = !is_half(node.dtype) || node.keeps_bits ||
                   node.applies(ops::astype_definition) ||
                   (is_among(only_move, node) && facts[graph.inputs(vertex)[0]].is_exact);
    for (const Handle input : graph.inputs(vertex)) own.has_cotangent |= facts[input].has_cotangent;
  }
  for (Handle vertex = graph.size(); vertex-- > 0;) {
    for (const Handle input : graph.inputs(vertex)) {
      facts[input].is_forward |= facts[vertex].is_forward;
      facts[input].is_needed |= facts[vertex].is_needed;
    }
  }

  const auto hold = [&](Handle root, std::size_t position) {
    Facts& own = facts_of(root);
    const bool is_itself = own.written && &node_of(*own.written) == &written.node(root);
    if (own.is_exact && is_itself && !own.holder) own.holder = position;
  };
  for (std::size_t i = 0; i < held.size(); ++i) hold(held[i], i);
  for (std::size_t i = 0; i < count; ++i) hold(stored[i], first_output + i);
}

std::vector<Saved> choose_saved(const Joint& joint) {
  const JointGraph both(joint);
  std::vector<Saved> saved;
  std::vector<Expr> written, placeholders;
  for (const Handle vertex : cheapest_cut(both)) {
    const JointGraph::Facts& facts = both.facts[vertex];
    const Expr value = facts.written.value_or(both.graph.expr(vertex));
    saved.push_back(
        {value, facts.holder, facts.is_exact ? value.dtype() : float32, facts.is_internal()});
    if (facts.is_internal()) continue;
    written.push_back(value);
    placeholders.push_back(astype(index_node(value.shape(), {}), value.dtype()));
  }
  // Scalars, and whatever second derivatives need in place of the steps inside composites.
  for (const Expr& rest :
       parameters_of(substitute(joint.gradients, written, placeholders, false))) {
    const std::size_t position = node_of(rest).as<Node::Parameter>()->position;
    if (position < joint.parameters.size()) saved.push_back({rest, position, rest.dtype(), false});
  }
  return saved;
}

std::vector<Expr> substitute(std::span<const Expr> exprs, std::span<const Expr> old_values,
                             std::span<const Expr> new_values, bool expands_composites) {
  Graph graph = graph_of({old_values, exprs});
  graph =
      merged(expands_composites ? rewrite::expand_composites(std::move(graph)) : std::move(graph));
  std::vector<std::optional<Expr>> replacements(static_cast<std::size_t>(graph.size()));
  for (std::size_t i = 0; i < old_values.size(); ++i)
    replacements[graph.roots()[i]] = new_values[i];
  graph = rewrite::apply_rule(std::move(graph), all_kinds,
                              [&](const Expr&, Handle vertex) { return replacements[vertex]; });
  std::vector<Expr> results;
  for (const Handle root : graph.roots().subspan(old_values.size()))
    results.push_back(graph.expr(root));
  return results;
}

std::vector<Expr> parameters_of(std::span<const Expr> exprs) {
  const Graph graph = graph_of({exprs});
  std::vector<Expr> parameters;
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    if (graph.node(vertex).as<Node::Parameter>() != nullptr)
      parameters.push_back(graph.expr(vertex));
  }
  return parameters;
}

}  // namespace fusewise::autodiff
