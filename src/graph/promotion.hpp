#pragma once

#include <fusewise/expr.hpp>
#include <span>
#include <string_view>

namespace fusewise {

/// The dtype that operands promote to. Weak ones count only if their kind is higher than the rest.
DType promote(std::string_view operation, std::span<const Expr> operands);

/// The dtype of a float function of `dtype`.
DType to_floating(DType dtype);

/// Of a tensor that is filled with numbers of the dtype `weak`.
DType fill_dtype(DType weak);

}  // namespace fusewise
