#pragma once

#include <fusewise/attention.hpp>

#include "graph/score_formula.hpp"

namespace fusewise {

struct TracedScore {
  ScoreFormula formula;
  std::vector<Expr> operands;
};

/// It stands for the sums of products, and cannot be evaluated.
Expr placeholder_for_sums(const Shape& shape, DType dtype);

/// Parts the steps of `results` that depend on `sums` from their operands.
TracedScore isolate_score(std::span<const Expr> results, const Expr& sums);

/// Calls a user's function on `scale` times scores of this shape and dtype, and checks its result.
TracedScore trace_score(const ScoreFunction& score, const Expr& scale, const Shape& shape,
                        DType dtype, const ScorePosition& at);

/// Throws unless `x`, which is `what`, broadcasts to the scores' shape.
void check_fits_scores(std::string_view what, const Expr& x, const Shape& scores);

}  // namespace fusewise
