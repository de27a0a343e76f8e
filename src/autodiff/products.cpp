// The gradients of a matrix product are two more products.

#include <fusewise/manipulation.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/views.hpp>

#include "api/factors.hpp"
#include "api/patches.hpp"
#include "autodiff/backpropagate.hpp"
#include "autodiff/rules.hpp"
#include "kernel/summation.hpp"

namespace fusewise::autodiff {
namespace {

/// `a @ b`, summed over the batch axes along which `operand` repeats. They become part of K, so
/// there is never a product for each batch entry.
Expr product_for(const Expr& operand, const Expr& a, const Expr& b, const Shape& batch,
                 const MatmulOptions& options) {
  const std::size_t rank = batch.size() + 2, lacking = rank - operand.ndim();
  AxisSet repeated;
  for (std::size_t axis = 0; axis < batch.size(); ++axis)
    repeated[axis] = batch[axis] != (axis < lacking ? 1 : operand.shape()[axis - lacking]);
  if (repeated.none()) return matmul(a, b, options);
  const auto with_long_k = [&](const Expr& x) {
    const Shape shape = followed_by(batch, {x.shape()[x.ndim() - 2], x.shape().back()});
    return join_axes(broadcast_to(x, shape), repeated, rank - 2);
  };
  return matmul(matrix_transpose(with_long_k(matrix_transpose(a))), with_long_k(b), options);
}

/// A factor of `scaled_matmul` in float32, times the scale of each of its blocks.
Expr dequantised(const Expr& factor, Expr scales) {
  for (std::size_t axis = 0; axis < factor.ndim(); ++axis) {
    if (scales.shape()[axis] == factor.shape()[axis]) continue;
    scales = repeat(scales, kernel::scale_block, static_cast<std::int64_t>(axis));
  }
  return astype(factor, float32) *
         view_node(scales, Box{Dims::filled(factor.ndim(), 0), factor.shape()}.view());
}

}  // namespace

void differentiate(Backward& step, const Node::Matmul& product) {
  if (step.node().inputs.size() > 2) {
    return differentiate_as(step, [](std::span<const Expr> inputs) {
      return std::vector{
          matmul(dequantised(inputs[0], inputs[2]), dequantised(inputs[1], inputs[3]))};
    });
  }
  // An 8-bit float is too coarse for a gradient, and is exact in bfloat16.
  const DType dtype = bit_width(step.input(0).dtype()) == 8 ? bfloat16 : step.input(0).dtype();
  const Expr a = as_factor(step.input(0), dtype), b = as_factor(step.input(1), dtype);
  const Expr g = as_factor(step.cotangent(), dtype);
  const Shape batch = without_last(g.shape(), 2);
  const MatmulOptions options{.path = product.options.path, .tf32 = product.options.tf32};
  if (step.wants(0)) step.pass(0, product_for(a, g, matrix_transpose(b), batch, options));
  if (step.wants(1)) step.pass(1, product_for(b, matrix_transpose(a), g, batch, options));
}

}  // namespace fusewise::autodiff
