// Reverse-mode differentiation, as a pass from graph to graph.

#pragma once

#include <functional>
#include <unordered_map>

#include "graph/backward.hpp"

namespace fusewise::autodiff {

/// One for each input. It is absent where no gradient reaches that input.
using Gradients = std::vector<std::optional<Expr>>;

/// The gradient of some loss by a node.
struct Cotangent {
  Expr value;
  /// See `Backward`.
  bool is_masked = false;
};

/// Gradients by exactly the nodes in `inputs`, each with its input's shape and dtype. A cotangent
/// has its output's shape. The gradients refer to the nodes of the outputs' own graph.
Gradients backpropagate(std::span<const Expr> outputs, std::span<const Expr> inputs,
                        std::span<const Expr> cotangents);

/// The same, before the gradients are converted to their inputs' dtypes.
std::vector<std::optional<Cotangent>> find_cotangents(std::span<const Expr> outputs,
                                                      std::span<const Expr> inputs,
                                                      std::span<const Cotangent> cotangents);

/// A gradient in the dtype of its input. Like any 16-bit expression, it is not rounded yet.
Expr as_gradient_of(const Expr& input, const Expr& gradient);

/// A leaf with the type of `x`, for a formula that is only to be differentiated.
Expr placeholder_for(const Expr& x);

/// With placeholders for its inputs, a formula's graph is small, whatever lies beneath them.
class Placeholders {
 public:
  Expr stand_in(const Expr& x);
  /// These formulas, with each placeholder replaced by what it stands in for.
  std::vector<Expr> resolve(std::span<const Expr> formulas) const;

 private:
  /// A placeholder, and its meaning.
  std::unordered_map<const Node*, std::pair<Expr, Expr>> entries_;
};

/// Takes a step by differentiating another formula of the node's inputs.
void differentiate_as(Backward& step, const std::function<Expr(std::span<const Expr>)>& formula);

}  // namespace fusewise::autodiff
