// Attention's scores as ordinary nodes, for the gradients that its kernels do not give.

#pragma once

#include "autodiff/rules.hpp"

namespace fusewise::autodiff {

/// As `kernel::Part` has them.
struct DropoutInputs {
  Expr kept_share, threshold, query_words, key_words;
};

/// The inputs of an attention or of its backward pass, by name.
struct AttentionInputs {
  AttentionInputs(const Node::Attention& own, std::span<const Expr> all, bool is_backward);

  std::int64_t queries() const { return q.shape()[q.ndim() - 2]; }
  std::int64_t keys() const { return k.shape()[k.ndim() - 2]; }
  Shape scores_shape() const;
  /// The position of dropout's inputs, which the mask follows.
  std::size_t first_of_dropout() const { return first_option + (attention.has_lengths ? 2 : 1); }
  bool may_mask() const {
    return attention.is_causal || attention.has_lengths || attention.has_mask;
  }
  bool has_score() const { return !attention.score->results.empty(); }

  Node::Attention attention;
  Expr q, k, v;
  /// The position of the scale, which the rest follow.
  std::size_t first_option;
  Expr scale;
  /// The keys in use.
  Expr length;
  std::optional<DropoutInputs> dropout;
  std::optional<Expr> mask;
  std::vector<Expr> operands;
};

/// The results of a score formula.
std::vector<Expr> replayed(const ScoreFormula& formula, const Expr& sums,
                           std::span<const Expr> operands);

/// `x` with zeros for NaN, and the greatest finite floats for infinities. A weight of 0 cancels
/// those.
Expr made_finite(const Expr& x);

/// `a @ b`, unrounded, where `b` has an entry for each group of the heads of `a`.
Expr grouped_product(const Expr& a, const Expr& b);

struct PlainScores {
  /// They have been scaled, or have gone through the score formula.
  Expr scores;
  /// Of the sums of products.
  Expr slopes;
  /// These two are 0 where a key is masked. The first is what multiplies the values, after any
  /// dropout, and the second is the cotangent of the scores.
  Expr weights;
  Expr cotangents;
};

/// Of all the queries that `inputs` has. The first one's position is the length less `distance`.
/// `cotangent` and `delta` are as in kernel/online_softmax.hpp.
PlainScores plain_scores(const AttentionInputs& inputs, std::int64_t distance,
                         const Expr& cotangent, const Expr& delta);

/// Which keys count, for all the queries that `inputs` has. `distance` is as above.
Expr allowed_keys(const AttentionInputs& inputs, std::int64_t distance);

/// Passes the gradients of the scale and of all that a score formula reads. `of_scores` is the
/// backward kernel's gradient of the scores, which is used only if they are few.
void differentiate_operands(const AttentionInputs& inputs, const Expr& cotangent, const Expr& delta,
                            const Expr& of_scores, const Beneath& beneath);

}  // namespace fusewise::autodiff
