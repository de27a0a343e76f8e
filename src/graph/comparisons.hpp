#pragma once

#include "graph/build.hpp"

namespace fusewise {

/// An integer would be rounded if it were converted to the float that it is compared with. For
/// such a pair, this gives two floats that compare as the exact numbers do.
std::optional<std::vector<Expr>> exactly_comparable(const Expr& a, const Expr& b);

/// A comparison sees a 16-bit expression rounded. If `a < b`, or with `is_less` false `a <= b`, has
/// a scalar on its other side, this gives float32 operands that need no rounding to compare alike.
std::optional<std::vector<Expr>> without_rounding(const Expr& a, const Expr& b, bool is_less);

}  // namespace fusewise
