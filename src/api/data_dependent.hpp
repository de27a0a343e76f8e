// For functions whose result has a shape that depends on the data. They evaluate at once.

#pragma once

#include <fusewise/expr.hpp>

namespace fusewise {

/// Evaluates what a shape depends on, on `device` if it has none of its own. Throws inside a trace.
Tensor evaluate_for_shape(std::string_view operation, const Expr& x,
                          std::optional<Device> device = {});

/// How many elements of a vector of bool are true.
std::int64_t count_true(const Tensor& mask);
/// For each true element of such a vector, how many come before it. Elsewhere it is `otherwise`.
Expr ranks_of_true(const Tensor& mask, std::int64_t otherwise);
/// Where its true elements are.
Tensor positions_of_true(const Tensor& mask);

}  // namespace fusewise
