// Which values autograd connects. It does so even where the derivative is zero, as that of `floor`
// is, so that a training step does not fail for want of a gradient.

#pragma once

#include <fusewise/expr.hpp>
#include <span>
#include <vector>

namespace fusewise::autodiff {

struct Paths {
  /// For each output, whether a path of floats leads to it from a wanted parameter.
  std::vector<bool> to_output;
  /// For each parameter, whether it is wanted and such a path leads from it.
  std::vector<bool> from_parameter;
};

/// No path passes through `stop_gradient`.
Paths find_paths(std::span<const Expr> outputs, std::span<const Expr> parameters,
                 const std::vector<bool>& wanted);

}  // namespace fusewise::autodiff
