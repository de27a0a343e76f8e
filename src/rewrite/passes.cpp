#include "rewrite/passes.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace fusewise::rewrite {

Graph apply_rule(Graph graph, std::uint32_t kinds, const Rule& rule) {
  return apply_rule(std::move(graph), kinds, [&](const Expr& expr, Handle) { return rule(expr); });
}

Graph apply_rule(Graph graph, std::uint32_t kinds,
                 const std::function<std::optional<Expr>(const Expr&, Handle)>& rule) {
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
    if (!is_among(kinds, graph.node(vertex))) continue;
    if (std::optional<Expr> other = rule(current(vertex), vertex))
      replaced[vertex] = std::move(other);
  }
  if (std::ranges::none_of(graph.roots(), is_replaced)) return graph;
  std::pmr::vector<Expr> roots;
  for (const Handle root : graph.roots()) roots.push_back(current(root));
  replaced.clear();  // A node with one owner is quicker to number.
  return Graph(std::move(roots));
}

Graph run_passes(Graph graph, std::pmr::vector<Expr>& compared, const Setting& setting) {
  static const char* const variable = std::getenv("FUSEWISE_PRINT_PASSES");
  std::string shown;
  const auto run = [&](std::string_view name, const auto& pass) {
    graph = pass(std::move(graph));
    if (variable == nullptr || variable != std::string_view("1") || to_string(graph) == shown)
      return;
    fmt::print(stderr, "// {}\n{}\n", name, shown = to_string(graph));
  };
  run("as written", [](Graph same) { return same; });
  run("expand_composites", [&](Graph own) { return expand_composites(std::move(own), setting); });
  run("expand_masks", expand_masks);
  run("widen_untyped", widen_untyped);
  run("unroll_windows", [&](Graph own) { return unroll_windows(std::move(own), setting); });
  run("split_reductions", split_reductions);
  run("unroll_short_reductions", unroll_short_reductions);
  run("unroll_short_products", unroll_short_products);
  run("compose_views", compose_views);
  run("share_repeated_heads", share_repeated_heads);
  run("hoist_reshapes", hoist_reshapes);
  run("sink_gathers", sink_gathers);
  run("hoist_concats", hoist_concats);
  run("compose_views", compose_views);
  run("prepare_divisors", prepare_divisors);
  run("merge_common_subexpressions",
      [&](Graph own) { return merge_common_subexpressions(std::move(own), compared); });
  run("slice_products", slice_products);
  run("recompute_products", recompute_products);
  run("specialize_exp", specialize_exp);
  return graph;
}

}  // namespace fusewise::rewrite
