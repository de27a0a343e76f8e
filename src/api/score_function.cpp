#include "api/score_function.hpp"

#include <fusewise/operations.hpp>

#include "core/fail.hpp"
#include "ops/checks.hpp"
#include "rewrite/passes.hpp"

namespace fusewise {
namespace {

/// With these, a launch stays within CUDA's limit on parameters.
constexpr std::size_t max_steps = 256, max_tensors = 16, max_operands = 96;

/// For each vertex, whether it depends on `sums`.
std::vector<bool> find_steps(const Graph& graph, const Expr& sums) {
  std::vector<bool> is_step;
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    const Node& node = graph.node(vertex);
    const bool depends =
        std::ranges::any_of(graph.inputs(vertex), [&](Handle input) { return is_step[input]; });
    const auto* compute = node.as<Node::Compute>();
    if (depends && (compute == nullptr || ops::is_check(compute->definition))) {
      fail<ValueError>(
          "attention: score must be an element-wise formula of s, but passes it to '{}'. A score "
          "cannot depend on the others, and cannot be an index.",
          name_of(node));
    }
    is_step.push_back(depends || &node == &node_of(sums));
  }
  for (const Handle root : graph.roots()) is_step[root] = true;
  return is_step;
}

/// No pass will see the steps. Their operands stay the caller's own nodes, which may have
/// gradients.
Graph with_prepared_steps(Graph graph, const Expr& sums) {
  const std::vector<bool> is_step = find_steps(graph, sums);
  return rewrite::apply_rule(
      std::move(graph), kinds_of<Node::Compute>, [&](const Expr& expr, Handle vertex) {
        return is_step[vertex] ? rewrite::with_prepared_divisor(expr) : std::nullopt;
      });
}

void check_limits(const TracedScore& traced) {
  const auto is_tensor = [](const Expr& x) { return !node_of(x).is_host_scalar(); };
  if (traced.formula.steps.size() > max_steps || traced.operands.size() > max_operands ||
      std::cmp_greater(std::ranges::count_if(traced.operands, is_tensor), max_tensors)) {
    fail<ValueError>(
        "attention: score is past the limit of {} operations on s, with {} other operands of which "
        "{} are tensors.",
        max_steps, max_operands, max_tensors);
  }
}

}  // namespace

Expr placeholder_for_sums(const Shape& shape, DType dtype) {
  // No trace has this number.
  constexpr std::uint64_t trace = ~std::uint64_t{0};
  return make_node(Node::Parameter{0, trace}, dtype, shape, {}, {.is_untyped = false});
}

TracedScore isolate_score(std::span<const Expr> results, const Expr& sums) {
  std::pmr::vector<Expr> roots;
  for (const Expr& result : results) roots.push_back(promote_to(result, sums.dtype()));
  const Graph graph = with_prepared_steps(Graph(std::move(roots)), sums);
  const std::vector<bool> is_step = find_steps(graph, sums);
  TracedScore traced;
  std::vector<std::uint16_t> number_of(is_step.size());
  std::vector<Handle> steps;
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    const auto* compute = graph.node(vertex).as<Node::Compute>();
    if (!is_step[vertex] || compute == nullptr) continue;
    steps.push_back(vertex);
    for (std::size_t i = 0; i < graph.inputs(vertex).size(); ++i) {
      const Handle input = graph.inputs(vertex)[i];
      if (is_step[input] || number_of[input] != 0) continue;
      // The conversion tells `widen_untyped` how the operand is read.
      traced.operands.push_back(graph.node(input).is_untyped
                                    ? promote_to(graph.expr(input), compute->operand_dtypes[i])
                                    : graph.expr(input));
      number_of[input] = static_cast<std::uint16_t>(traced.operands.size());
    }
  }

  ScoreFormula& formula = traced.formula;
  formula.operand_count = traced.operands.size();
  for (const Handle vertex : steps) {
    ScoreFormula::Step step{*graph.node(vertex).as<Node::Compute>(), graph.node(vertex).dtype};
    for (const Handle input : graph.inputs(vertex)) step.inputs[step.arity++] = number_of[input];
    formula.steps.push_back(step);
    number_of[vertex] = static_cast<std::uint16_t>(formula.operand_count + formula.steps.size());
  }
  for (const Handle root : graph.roots()) formula.results.push_back(number_of[root]);
  return traced;
}

void check_fits_scores(std::string_view what, const Expr& x, const Shape& scores) {
  bool fits = x.ndim() <= scores.size();
  for (std::size_t i = 1; fits && i <= x.ndim(); ++i) {
    const std::int64_t extent = x.shape()[x.ndim() - i];
    fits = extent == 1 || extent == scores[scores.size() - i];
  }
  if (fits) return;
  fail<ValueError>(
      "attention: {} has shape {}, which does not broadcast to the scores' shape {}: (batches..., "
      "heads, queries, keys).",
      what, to_string(x.shape()), to_string(scores));
}

TracedScore trace_score(const ScoreFunction& score, const Expr& scale, const Shape& shape,
                        DType dtype, const ScorePosition& at) {
  const Expr sums = placeholder_for_sums(shape, dtype);
  const Expr result = score(sums * scale, at);
  if (kind_of(result.dtype()) != Kind::floating) {
    fail<TypeError>("attention: score must return floats, not {}.{}", to_string(result.dtype()),
                    result.dtype() == bool_ ? " Pass a bool formula as mask." : "");
  }
  check_fits_scores("the result of score", result, shape);
  TracedScore traced = isolate_score(std::span(&result, 1), sums);
  check_limits(traced);
  return traced;
}

}  // namespace fusewise
