#include "autodiff/plain_attention.hpp"

#include <cmath>
#include <fusewise/fills.hpp>
#include <fusewise/gradients.hpp>
#include <fusewise/manipulation.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/reductions.hpp>
#include <fusewise/views.hpp>

#include "api/factors.hpp"
#include "kernel/attention.hpp"

namespace fusewise::autodiff {
namespace {

/// `x`, which has the shape of the scores, with zeros where a weight is dropped.
Expr after_dropout(const AttentionInputs& inputs, const Expr& x) {
  if (!inputs.dropout) return x;
  const Expr& padded = inputs.dropout->key_words;
  const Expr key_words =
      view_node(padded, View::range(padded.shape(), padded.ndim() - 1, 0, inputs.keys()));
  return where(expand_dims(inputs.dropout->query_words, -1) * key_words > inputs.dropout->threshold,
               x, 0);
}

}  // namespace

AttentionInputs::AttentionInputs(const Node::Attention& own, std::span<const Expr> all,
                                 bool is_backward)
    : attention(own),
      q(all[0]),
      k(all[1]),
      v(all[2]),
      first_option(
          static_cast<std::size_t>(is_backward ? kernel::Part::scale : kernel::Part::cotangent)),
      scale(all[first_option]),
      length(own.has_lengths ? all[first_option + 1] : Expr(keys())),
      operands(all.end() - static_cast<std::ptrdiff_t>(own.score->operand_count), all.end()) {
  const std::span<const Expr> rest = all.subspan(first_of_dropout());
  if (own.has_dropout) dropout = {rest[0], rest[1], rest[2], rest[3]};
  if (own.has_mask) mask = rest[own.has_dropout ? 4 : 0];
}

Shape AttentionInputs::scores_shape() const {
  return followed_by(without_last(q.shape(), 1), {keys()});
}

std::vector<Expr> replayed(const ScoreFormula& formula, const Expr& sums,
                           std::span<const Expr> operands) {
  std::vector values{sums};
  values.insert(values.end(), operands.begin(), operands.end());
  for (const ScoreFormula::Step& step : formula.steps) {
    std::vector<Expr> inputs;
    for (const std::uint16_t input : std::span(step.inputs).first(step.arity))
      inputs.push_back(values[input]);
    values.push_back(compute_node(step.compute, step.dtype, std::move(inputs)));
  }
  std::vector<Expr> results;
  results.reserve(formula.results.size());
  for (const std::uint16_t result : formula.results) results.push_back(values[result]);
  return results;
}

Expr made_finite(const Expr& x) {
  const FloatFormat format = traits(x.dtype()).format;
  const double greatest = std::ldexp(2 - std::ldexp(1, -format.fraction_bits), format.bias());
  const Expr wide = as_computed(x);
  return astype(where(isnan(wide), 0, clip(wide, -greatest, greatest)), x.dtype());
}

Expr grouped_product(const Expr& a, const Expr& b) {
  const Shape rows = followed_by(without_last(b.shape(), 2), {-1, a.shape().back()});
  return reshape(as_computed(matmul(reshape(a, rows), b)),
                 followed_by(without_last(a.shape(), 1), {b.shape().back()}));
}

Expr allowed_keys(const AttentionInputs& inputs, std::int64_t distance) {
  const Expr key = arange(inputs.keys());
  const Expr is_allowed =
      inputs.attention.is_causal
          ? key <= expand_dims(arange(inputs.queries()), 1) + (inputs.length - distance)
          : key < inputs.length;
  return inputs.mask ? is_allowed & *inputs.mask : is_allowed;
}

PlainScores plain_scores(const AttentionInputs& inputs, std::int64_t distance,
                         const Expr& cotangent, const Expr& delta) {
  const Expr sums = grouped_product(inputs.q, matrix_transpose(inputs.k));
  const std::vector<Expr> results = inputs.has_score()
                                        ? replayed(*inputs.attention.score, sums, inputs.operands)
                                        : std::vector{sums * inputs.scale, inputs.scale};
  const Expr is_allowed = allowed_keys(inputs, distance);

  // A softmax that gives zeros where a query has no key.
  const Expr scores = broadcast_to(results[0], sums.shape()),
             shown = where(is_allowed, scores, -INFINITY);
  const Expr greatest = stop_gradient(max(shown, -1, {.keepdims = true}));
  const Expr raised = exp(shown - where(greatest == -INFINITY, 0, greatest));
  const Expr total = sum(raised, -1, {.keepdims = true});
  const Expr divisor = inputs.dropout ? total * inputs.dropout->kept_share : total;
  const Expr weights = where(is_allowed, raised / where(total == 0, 1, divisor), 0);
  const Expr excess =
      after_dropout(inputs, grouped_product(cotangent, matrix_transpose(inputs.v))) -
      expand_dims(delta, -1);
  return {scores, results.back(), after_dropout(inputs, weights),
          where(is_allowed, unless_zero(excess, weights * excess), 0)};
}

}  // namespace fusewise::autodiff
