// The gradients of attention, from its plain formula.

#include <fusewise/fills.hpp>
#include <fusewise/manipulation.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/reductions.hpp>
#include <fusewise/views.hpp>

#include "autodiff/backpropagate.hpp"
#include "autodiff/rules.hpp"

namespace fusewise::autodiff {
namespace {

/// The score formula as ordinary nodes.
Expr replayed(const ScoreFormula& formula, const Expr& sums, std::span<const Expr> operands) {
  std::vector values{sums};
  values.insert(values.end(), operands.begin(), operands.end());
  for (const ScoreFormula::Step& step : formula.steps) {
    std::vector<Expr> inputs;
    for (const std::uint16_t input : std::span(step.inputs).first(step.arity))
      inputs.push_back(values[input]);
    values.push_back(compute_node(step.compute, step.dtype, std::move(inputs)));
  }
  return values.back();
}

/// The output and the logsumexp, with the scores held whole.
std::vector<Expr> plain_attention(const Node::Attention& attention, std::span<const Expr> inputs) {
  const Expr& q = inputs[0];
  const std::int64_t group = q.shape()[q.ndim() - 3] / inputs[1].shape()[q.ndim() - 3];
  // An unused key or value may hold NaN.
  const auto for_each_head = [&](const Expr& x) {
    return repeat(where(isfinite(x), x, 0), group, -3);
  };
  const Expr k = for_each_head(inputs[1]), v = for_each_head(inputs[2]);
  const Expr sums = as_computed(matmul(q, matrix_transpose(k)));
  const Expr scaled =
      attention.score->steps.empty()
          ? sums * inputs[3]
          : replayed(*attention.score, sums, inputs.last(attention.score->operand_count));

  const std::int64_t queries = sums.shape()[q.ndim() - 2], keys = sums.shape().back();
  const Expr length = attention.has_lengths ? inputs[4] : Expr(keys), key = arange(keys);
  Expr is_allowed = key < length;
  if (attention.is_causal) is_allowed = key <= expand_dims(arange(queries), 1) + (length - queries);
  if (attention.has_mask) is_allowed = is_allowed & inputs[attention.has_lengths ? 5 : 4];

  const Expr scores = broadcast_to(where(is_allowed, scaled, -INFINITY), sums.shape());
  const Expr lse = logsumexp(scores, -1, {.keepdims = true});
  const Expr weights = exp(scores - where(lse == -INFINITY, 0, lse));
  return {matmul(astype(weights, q.dtype()), v), squeeze(lse, {-1})};
}

}  // namespace

void differentiate(Backward& step, const Node::Attention& attention) {
  differentiate_as(
      step, [&](std::span<const Expr> inputs) { return plain_attention(attention, inputs); });
}

}  // namespace fusewise::autodiff
