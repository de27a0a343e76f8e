#pragma once

#include <fusewise/expr.hpp>
#include <initializer_list>
#include <vector>

namespace fusewise {

// A gradient is an expression with its input's shape and dtype. It fuses with what follows, and can
// be differentiated again. An input is a tensor or an expression of floats or complex numbers, and
// it is an error if no output was built from it.

/// The gradients of a real, 0-d `loss`.
FUSEWISE_API std::vector<Expr> grad(const Expr& loss, const std::vector<Expr>& inputs);
inline std::vector<Expr> grad(const Expr& loss, std::initializer_list<Expr> inputs) {
  return grad(loss, std::vector<Expr>(inputs));
}
inline Expr grad(const Expr& loss, const Expr& input) { return grad(loss, {input})[0]; }

/// The vector-Jacobian product: the gradients of a loss whose gradients by `outputs` are
/// `cotangents`. Each cotangent broadcasts to its output.
FUSEWISE_API std::vector<Expr> vjp(const std::vector<Expr>& outputs,
                                   const std::vector<Expr>& inputs,
                                   const std::vector<Expr>& cotangents);

/// The value of `x`, as a constant to `grad` and `vjp`.
FUSEWISE_API Expr stop_gradient(const Expr& x);

}  // namespace fusewise
