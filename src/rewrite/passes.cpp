#include "rewrite/passes.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace fusewise::rewrite {
namespace {

constexpr auto passes = std::to_array<std::pair<std::string_view, Graph (*)(Graph)>>({
    {"expand_composites", expand_composites},
    {"expand_masks", expand_masks},
    {"widen_untyped", widen_untyped},
    {"split_reductions", split_reductions},
    {"compose_views", compose_views},
    {"sink_gathers", sink_gathers},
    {"hoist_concats", hoist_concats},
    {"compose_views", compose_views},
    {"merge_common_subexpressions", merge_common_subexpressions},
    {"specialize_exp", specialize_exp},
});

}  // namespace

Graph apply_rule(Graph graph, std::uint32_t kinds, const Rule& rule) {
  if (!graph.has_any(kinds)) return graph;
  std::vector<std::optional<Expr>> replaced(static_cast<std::size_t>(graph.size()));
  const auto is_replaced = [&](Handle vertex) { return replaced[vertex].has_value(); };
  const auto current = [&](Handle vertex) -> const Expr& {
    return replaced[vertex] ? *replaced[vertex] : graph.expr(vertex);
  };
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    if (std::ranges::any_of(graph.inputs(vertex), is_replaced)) {
      std::vector<Expr> inputs;
      inputs.reserve(graph.inputs(vertex).size());
      for (const Handle input : graph.inputs(vertex)) inputs.push_back(current(input));
      replaced[vertex] = with_inputs(graph.node(vertex), std::move(inputs));
    }
    if ((kinds >> graph.node(vertex).kind.index() & 1) == 0) continue;
    if (std::optional<Expr> other = rule(current(vertex))) replaced[vertex] = std::move(other);
  }
  if (std::ranges::none_of(graph.roots(), is_replaced)) return graph;
  std::pmr::vector<Expr> roots;
  for (const Handle root : graph.roots()) roots.push_back(current(root));
  replaced.clear();  // A node with one owner is quicker to number.
  return Graph(std::move(roots));
}

Graph run_passes(Graph graph) {
  static const bool prints = std::getenv("FUSEWISE_PRINT_PASSES") != nullptr;
  std::string shown;
  const auto show = [&](std::string_view title) {
    if (!prints || to_string(graph) == shown) return;
    fmt::print(stderr, "// {}\n{}\n", title, shown = to_string(graph));
  };
  show("as written");
  for (const auto& [name, pass] : passes) {
    graph = pass(std::move(graph));
    show(name);
  }
  return graph;
}

}  // namespace fusewise::rewrite
