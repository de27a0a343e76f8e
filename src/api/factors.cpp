#include "api/factors.hpp"

#include "graph/view_chain.hpp"

namespace fusewise {

Expr as_factor(const Expr& x, DType dtype) {
  if (x.dtype() == dtype && is_rounded(node_of(x))) return x;
  // Beneath any views, the rounding is part of the formula, in the formula's own shape.
  const Expr* formula = &x;
  while (node_of(*formula).as_view() != nullptr || node_of(*formula).as<Node::Reshape>() != nullptr)
    formula = node_of(*formula).inputs.data();
  return ViewChain(x).of(astype(*formula, dtype));
}

}  // namespace fusewise
