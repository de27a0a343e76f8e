#pragma once

#include <fusewise/expr.hpp>
#include <utility>
#include <vector>

namespace fusewise {

// Expressions made of parts. Evaluating one writes each part straight into the result.

/// Joins along an existing axis. The parts promote to one dtype.
FUSEWISE_API Expr concat(const std::vector<Expr>& parts, std::int64_t axis = 0);

/// Joins along a new axis.
FUSEWISE_API Expr stack(const std::vector<Expr>& parts, std::int64_t axis = 0);

/// Surrounds `x` with the scalar `value`. `widths` holds (before, after) for each axis.
FUSEWISE_API Expr pad(const Expr& x,
                      const std::vector<std::pair<std::int64_t, std::int64_t>>& widths,
                      const Expr& value = false);

/// Moves elements `shifts[i]` places along `axes[i]`; those that leave one end enter at the other.
/// With no axes, one shift moves the elements in row-major order.
FUSEWISE_API Expr roll(const Expr& x, const Dims& shifts, const Axes& axes = {});

}  // namespace fusewise
