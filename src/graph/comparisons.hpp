#pragma once

#include <array>

#include "graph/node.hpp"

namespace fusewise {

/// An integer would be rounded if it were converted to the float that it is compared with. For
/// such a pair, this gives two floats that compare as the exact numbers do.
std::optional<std::array<Expr, 2>> exactly_comparable(const Expr& a, const Expr& b);

}  // namespace fusewise
