// The gradients of attention. kernel/online_softmax.hpp has the arithmetic of its backward pass.

#include "kernel/attention.hpp"

#include <cmath>
#include <fusewise/fills.hpp>
#include <fusewise/manipulation.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/reductions.hpp>
#include <fusewise/views.hpp>

#include "api/factors.hpp"
#include "api/score_function.hpp"
#include "autodiff/backpropagate.hpp"
#include "autodiff/plain_attention.hpp"

namespace fusewise::autodiff {
namespace {

using Term = Node::AttentionLse::Term;

/// The score formula with its derivative by the sums.
TracedScore with_slope(const AttentionInputs& inputs) {
  const Expr sums = placeholder_for_sums(inputs.scores_shape(), traits(inputs.q.dtype()).compute);
  Placeholders placeholders;
  std::vector<Expr> operands;
  operands.reserve(inputs.operands.size());
  for (const Expr& x : inputs.operands)
    operands.push_back(node_of(x).as<Scalar>() != nullptr ? x : placeholders.stand_in(x));
  const Expr score = replayed(*inputs.attention.score, sums, operands)[0];
  const Gradients slope = backpropagate({&score, 1}, {&sums, 1}, std::array{ones_like(score)});
  TracedScore traced = isolate_score(std::array{score, slope[0].value_or(0)}, sums);
  traced.operands = placeholders.resolve(traced.operands);
  return traced;
}

/// What the backward pass needs of each query.
struct Statistics {
  Expr shift, offset, delta;
};

/// For each query, the cotangent times the rounded output.
Expr along_output(const Backward& step, const Expr& cotangent) {
  const Expr& output = step.result();
  return sum(as_computed(cotangent) * as_computed(as_factor(output, output.dtype())), -1);
}

Statistics statistics_of(const Backward& step, const Expr& cotangent,
                         const AttentionInputs& inputs) {
  const Expr &output = step.result(), &scale = inputs.scale;
  const DType compute = traits(output.dtype()).compute;
  const auto term = [&](Term which) {
    return make_node(Node::AttentionLse{which}, compute, without_last(output.shape(), 1), {output},
                     {.is_untyped = false});
  };
  const Expr reference = term(Term::reference);
  Expr weights = term(Term::weights), delta = along_output(step, cotangent);
  Expr is_idle = weights == 0;
  if (step.lse_cotangent) delta = delta - *step.lse_cotangent;
  if (step.is_masked()) {
    const Expr size = sum(abs(as_computed(cotangent)), -1);
    is_idle = is_idle | ((step.lse_cotangent ? size + abs(*step.lse_cotangent) : size) == 0);
  }
  if (inputs.dropout) {
    for (Expr* x : {&weights, &delta}) *x = *x * inputs.dropout->kept_share;
  }

  // A cotangent that is not finite reaches the weights, since the products may not see it.
  // The shift depends on it too, so that one kernel gives all three.
  const Expr is_finite = isfinite(delta);
  Expr shift = where(is_finite, reference, 0), offset = where(is_finite, log2(weights), NAN);
  if (is_half(output.dtype())) {
    using Scale = kernel::SoftmaxScale<float>;
    const Expr is_moderate = (scale >= Scale::least_moderate) & (scale <= Scale::greatest_moderate);
    const Expr rate = where(is_moderate, scale, 1) * std::numbers::log2e_v<float>;
    const Expr folds = abs(reference * rate) <= kernel::max_folded_reference;
    shift = where(folds, 0, shift);
    offset = where(folds, fma(reference, rate, offset), offset);
  }
  return {where(is_idle, 0, shift), where(is_idle, INFINITY, offset), where(is_idle, 0, delta)};
}

}  // namespace

void differentiate(Backward& step, const Node::Attention& attention, const Beneath& beneath) {
  const std::span<const Expr> all = step.node().inputs;
  AttentionInputs inputs(attention, all, false);
  const DType dtype = step.result().dtype();
  Expr cotangent = as_factor(step.cotangent(), dtype);
  const auto [shift, offset, delta] = statistics_of(step, cotangent, inputs);
  if (inputs.dropout && step.wants(inputs.first_of_dropout())) {
    const Expr terms = where(offset == INFINITY, 0, along_output(step, cotangent));
    step.pass(inputs.first_of_dropout(), -sum(terms) / inputs.dropout->kept_share);
  }
  // Where some weights are 0 by design, what they multiply may be NaN. A kernel sees to that itself
  // if it masks keys.
  const auto make_finite = [&] {
    for (Expr* x : {&inputs.q, &inputs.k, &cotangent}) *x = made_finite(*x);
  };
  if (step.is_masked() && !inputs.may_mask()) make_finite();
  if (step.is_masked()) inputs.v = made_finite(inputs.v);

  const TracedScore score = inputs.has_score() ? with_slope(inputs) : TracedScore{};
  const std::size_t head_axis = inputs.q.ndim() - 3;
  const std::int64_t key_heads = inputs.k.shape()[head_axis];
  const std::int64_t parts = kernel::parts_of_group(
      key_heads, inputs.q.shape()[head_axis] / key_heads, inputs.queries(), inputs.keys());
  const auto for_each_part = [&](const Expr& x) { return parts == 1 ? x : repeat(x, parts, -3); };
  std::vector operands{
      inputs.q, for_each_part(inputs.k), for_each_part(inputs.v), cotangent, shift, offset, delta};
  const auto options = all.subspan(inputs.first_option);
  std::ranges::copy(options.first(options.size() - inputs.operands.size()),
                    std::back_inserter(operands));
  std::ranges::copy(score.operands, std::back_inserter(operands));
  Node::AttentionBackward kind{attention};
  kind.attention.score = &score.formula;
  const Expr backward =
      make_node(kind, dtype, step.result().shape(), std::move(operands), {.is_untyped = false});
  const auto gradient_node = [&](std::size_t number, const Shape& shape, bool is_rounded) {
    return make_node(Node::AttentionGradient{number}, dtype, shape, {backward},
                     {.keeps_bits = is_rounded, .is_untyped = false});
  };
  for (std::size_t i = 0; i < kernel::factor_parts.size(); ++i) {
    const Shape& shape = node_of(backward).inputs[i].shape();
    Expr gradient = gradient_node(i, shape, /*is_rounded=*/false);
    if (shape != all[i].shape()) {
      const Shape apart =
          followed_by(without_last(shape, 3), {key_heads, parts, inputs.keys(), shape.back()});
      gradient = sum(reshape(as_computed(gradient), apart), -3);
    }
    step.pass_masked(i, gradient);
  }

  bool wants_operands = false;
  for (std::size_t i = inputs.first_option; i < all.size(); ++i) wants_operands |= step.wants(i);
  if (!wants_operands) return;
  if (inputs.may_mask()) make_finite();
  differentiate_operands(
      inputs, cotangent, delta,
      gradient_node(kernel::gradient_number(kernel::Part::score), inputs.scores_shape(), true),
      beneath);
}

// A second derivative holds the scores whole. The weights are a softmax here, so nothing flows to
// the shift and the offset.
void differentiate(Backward& step, const Node::AttentionGradient& gradient) {
  using kernel::Part;
  const Node::Attention& attention = *step.node().as_attention();
  differentiate_as(step, [&](std::span<const Expr> all) {
    const auto input = [&](Part part) { return all[static_cast<std::size_t>(part)]; };
    AttentionInputs inputs(attention, all, true);
    Expr cotangent = input(Part::cotangent);
    if (inputs.may_mask()) {
      for (Expr* x : {&inputs.q, &inputs.k, &inputs.v, &cotangent}) *x = made_finite(*x);
    }
    const PlainScores plain = plain_scores(inputs, inputs.queries(), cotangent, input(Part::delta));
    const Part part = kernel::gradient_parts[gradient.input];
    if (part == Part::score) return plain.cotangents;
    const Expr factors =
        astype(part == Part::value ? plain.weights
                                   : unless_zero(plain.cotangents, plain.cotangents * plain.slopes),
               inputs.q.dtype());
    if (part == Part::query) return grouped_product(factors, inputs.k);
    const auto in_groups = [&](const Expr& x) {
      return reshape(x, followed_by(without_last(inputs.k.shape(), 2), {-1, x.shape().back()}));
    };
    return matmul(matrix_transpose(in_groups(factors)),
                  in_groups(part == Part::key ? inputs.q : cotangent));
  });
}

}  // namespace fusewise::autodiff
