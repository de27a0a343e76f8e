#pragma once

#include <fusewise/expr.hpp>

namespace fusewise {

/// As int64. With `raises`, one that is outside `extent` is an error.
Expr as_indices(std::string_view operation, const Expr& indices, std::int64_t extent, bool raises);

/// With the negative ones counted from the start instead.
Expr from_start(const Expr& indices, std::int64_t extent);

/// `values` converted as for an output of `dtype`, and checked against the places that they fill.
Expr as_values(std::string_view operation, const Expr& values, DType dtype, const Shape& places);

}  // namespace fusewise
