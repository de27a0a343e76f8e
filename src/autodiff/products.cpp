// The gradients of a matrix product are two more products.

#include <fusewise/manipulation.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/reductions.hpp>
#include <fusewise/views.hpp>

#include "api/factors.hpp"
#include "api/patches.hpp"
#include "api/reductions.hpp"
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

/// An operand of a product, as a factor of the other's gradient. A NaN in one of its lines, which
/// lie along `axis`, must not pass through the zeros of a masked cotangent, and must through the
/// rest. So the gradient's product reads 0 in its place, and its epilogue puts the NaN back.
class Factor {
 public:
  Factor(const Expr& x, std::int64_t axis, bool is_masked) : value_(x), axis_(axis) {
    if (!is_masked) return;
    value_ = as_factor(where(isfinite(x), x, 0), x.dtype());
    is_spoilt_ = any(!isfinite(x), axis, {.keepdims = true});
    is_needed_ = any(*is_spoilt_);
  }

  const Expr& value() const { return value_; }

  /// Whether each line of `g` has an element that is not 0 where it crosses a spoilt line of ours.
  /// Unless one is spoilt, the kernel does not read `g`.
  std::optional<Expr> reaches(const Expr& g) {
    if (!is_spoilt_) return std::nullopt;
    const std::int64_t across = axis_ == -1 ? -2 : -1;
    Expr found = where_rarely(
        is_needed_, any(if_needed(is_needed_, *is_spoilt_ & (g != 0)), across, {.keepdims = true}),
        false);
    // The next block's search waits for this one. In one kernel, they would need all blocks at
    // once.
    is_needed_ = is_needed_ | select(reshape(found, {-1}), 0, 0);
    return found;
  }

 private:
  Expr value_;
  std::int64_t axis_;
  std::optional<Expr> is_spoilt_;
  Expr is_needed_ = false;
};

/// `gradient`, but NaN where `is_reached`, for any of the batch entries that it is the sum of.
Expr with_nan(const Expr& gradient, std::optional<Expr> is_reached) {
  if (!is_reached) return gradient;
  Axes summed;
  for (std::size_t axis = 0; axis < gradient.ndim(); ++axis) {
    if (gradient.shape()[axis] != is_reached->shape()[axis] && gradient.shape()[axis] == 1)
      summed.push_back(static_cast<std::int64_t>(axis));
  }
  if (!summed.empty()) is_reached = any(*is_reached, summed, {.keepdims = true});
  return where(*is_reached, NAN, gradient);
}

/// The width of the blocks in which a layer with far more outputs than inputs, such as one with a
/// logit for each word, is differentiated. `recompute_products` can then do without the whole of
/// its result. It depends on the weights alone, so a row's gradient is the same in any batch.
std::optional<std::int64_t> block_width(const Expr& weights) {
  constexpr std::int64_t unit = 4096, min_blocks = 4, max_blocks = 32, min_ratio = 6;
  const std::int64_t outputs = weights.shape().back(), inputs = weights.shape()[weights.ndim() - 2];
  if (outputs < std::max(min_blocks * unit, min_ratio * inputs)) return {};
  return round_up(ceil_divide(outputs, max_blocks), unit);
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
      return matmul(dequantised(inputs[0], inputs[2]), dequantised(inputs[1], inputs[3]));
    });
  }
  // An 8-bit float is too coarse for a gradient, and is exact in bfloat16.
  const DType dtype = bit_width(step.input(0).dtype()) == 8 ? bfloat16 : step.input(0).dtype();
  const Expr b = as_factor(step.input(1), dtype);
  // Over one matrix of weights a batch is just more rows. Both products then read one copy of `g`.
  const auto as_rows = [&](const Expr& x) {
    return b.ndim() == 2 ? reshape(as_factor(x, dtype), {-1, x.shape().back()})
                         : as_factor(x, dtype);
  };
  const Expr a = as_rows(step.input(0)), g = as_rows(step.cotangent());
  const Shape batch = without_last(g.shape(), 2);
  const MatmulOptions options{.path = product.options.path, .tf32 = product.options.tf32};
  const std::int64_t columns = b.shape().back(), width = block_width(b).value_or(columns);
  const bool is_masked = step.is_masked() && a.size() > 0;
  Factor rows(a, -1, is_masked && step.wants(1));
  std::optional<Expr> by_a;
  std::vector<Expr> by_b;
  for (std::int64_t first = 0; first < columns; first += width) {
    const Slice block{first, first + width};
    Expr own_g = slice(g, -1, block);
    // The search for NaN reads the rounded copy that the products do.
    if (is_masked)
      own_g = make_node(Node::Barrier{}, dtype, own_g.shape(), {own_g}, {.keeps_bits = true});
    if (step.wants(0)) {
      Factor own_b(slice(b, -1, block), -2, is_masked);
      const Expr part =
          with_nan(product_for(a, own_g, matrix_transpose(own_b.value()), batch, options),
                   own_b.reaches(own_g));
      // Each block's kernel adds its sums to the total so far.
      by_a = by_a ? barrier_node(*by_a) + part : part;
    }
    if (step.wants(1)) {
      by_b.push_back(with_nan(product_for(b, matrix_transpose(rows.value()), own_g, batch, options),
                              rows.reaches(own_g)));
    }
  }
  if (by_a) step.pass(0, reshape(*by_a, step.input(0).shape()));
  if (!by_b.empty()) step.pass(1, concat(by_b, -1));
}

}  // namespace fusewise::autodiff
