#pragma once

// Numbers under `where`, and fills without a dtype, are float32 only for want of another dtype.
// Such a node has a twin in float64, `Node::widened`, and so does whatever is computed from such
// nodes, scalars and integers alone. A float64 consumer takes the twin, so 0.1 stays 0.1.

#include "graph/node.hpp"

namespace fusewise {

/// float64 for float32, complex128 for complex64, and any other dtype itself.
constexpr DType widen(DType dtype) {
  return dtype == float32 ? float64 : dtype == complex64 ? complex128 : dtype;
}

/// What to convert to `dtype`: the twin of `x` if that has 64 bits, and otherwise `x`.
inline Expr source_for(DType dtype, const Expr& x) {
  const NodePtr& twin = node_of(x).widened;
  return twin && real_dtype(dtype) == float64 ? Expr(twin) : x;
}

/// The operands of the twin of a node over `operands`, if that node has one.
std::optional<std::vector<Expr>> widen_operands(std::span<const Expr> operands);

}  // namespace fusewise
