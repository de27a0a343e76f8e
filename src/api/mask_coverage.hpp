#pragma once

#include <fusewise/attention.hpp>

namespace fusewise {

/// The `kernel::Coverage` of each granule of a mask, as a formula. `scores` is the shape that the
/// mask broadcasts to, and the first query has the position `first_query`.
Expr coverage_of(const Expr& mask, const Shape& scores, const ScorePosition& at,
                 const Expr& first_query);

}  // namespace fusewise
