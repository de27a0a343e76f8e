// When a variable stops being lazy by itself, so that a program that never calls `eval` takes
// linear time and bounded memory. docs/array-api.md has the rules.

#pragma once

#include "graph/node.hpp"

namespace fusewise {

/// A graph of this depth takes some megabytes.
inline constexpr int max_lazy_depth = 8192;

/// Whether `x` has doubled in depth, or is being computed over and over. This is quick.
inline bool needs_review(const Expr& x) {
  constexpr int first_depth = 16;
  const History& history = node_of(x).history;
  const int doubled = 2 * history.reviewed_depth;
  return history.is_recomputed ||
         history.depth >= (history.reviewed_depth < max_lazy_depth
                               ? std::clamp(doubled, first_depth, max_lazy_depth)
                               : doubled);
}

/// Whether it comes from a loop that reads something at each step.
inline bool is_from_loop(const Expr& x) {
  constexpr int min_rounds = 8;
  return node_of(x).history.rounds >= min_rounds;
}

/// The formula beneath a value that has kept it, and otherwise `x`.
Expr formula_of(const Expr& x);

/// Either `x`, or its value in memory. Formulas give the same bits with both.
Expr reviewed(const Expr& x);

}  // namespace fusewise
