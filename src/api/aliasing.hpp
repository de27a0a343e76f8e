// To `grad`, an input stands for its elements, under whatever name they are read. So the gradients
// in a trace hold only for arguments that share elements as its examples did.

#pragma once

#include <fusewise/detail/program.hpp>

#include "api/lineage.hpp"

namespace fusewise {

/// A leaf of a formula that holds elements of an input.
struct Alias {
  std::size_t input;
  std::size_t leaf;
  /// Those that lead from the leaf to the input.
  std::vector<Copy> copies;
};

/// In an order that does not depend on addresses.
std::vector<Alias> find_aliases(std::span<const Tensor* const> inputs,
                                std::span<const Tensor* const> leaves);

/// The tensor that `x` is, or its example if it is a parameter of this thread's trace. Or null.
const Tensor* tensor_behind(const Expr& x);

/// Tells this thread's trace, if it has one, that it depends on the aliases among these tensors and
/// parameters.
void assume_aliases(std::span<const Expr> inputs, std::span<const Expr> leaves);

}  // namespace fusewise
