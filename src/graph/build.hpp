#pragma once

// Constructors that work out a node's shape and flags. Given a step that would change nothing, they
// return its input.

#include "graph/node.hpp"

namespace fusewise {

Expr compute_node(const Node::Compute& compute, DType result, std::vector<Expr> operands,
                  Node::Flags flags = {});
/// `where` for two operands of one dtype, which may keep their bits.
Expr choose_node(const Expr& mask, const Expr& a, const Expr& b, bool keeps_bits);

/// Without a device, it is evaluated wherever the rest of its expression is.
Expr index_node(const Shape& shape, std::optional<Device> device, int block = 1);

inline Shape with_extent(Shape shape, std::size_t axis, std::int64_t extent) {
  shape[axis] = extent;
  return shape;
}

// A view of a tensor is a tensor, so that a write to the elements that it skips leaves it alone.
Expr view_node(const Expr& source, const View& view);
Expr reshape_node(const Expr& source, const Shape& shape);
Expr window_node(const Expr& source, const Window& window);
/// The source, and for the constant mode a scalar of its dtype. `view` only widens axes.
Expr padded_node(std::vector<Expr> inputs, const View& view, PadMode mode);

inline Expr barrier_node(const Expr& x) {
  return make_node(Node::Barrier{}, x.dtype(), x.shape(), {x});
}

/// The parts have one dtype, and one shape apart from `axis`.
Expr concat_node(std::span<const Expr> parts, std::size_t axis);

/// An expression for each value of the reducer's tuple.
std::vector<Expr> reduce_node(ops::Reducer reducer, std::vector<Expr> inputs, AxisSet axes);

Expr gather_node(const Expr& indices, const Expr& source, std::size_t axis, const Shape& shape);

/// Whether a tensor of its dtype holds exactly the value that later operations see.
bool is_rounded(const Node& node);

/// `x` with the dtype `dtype`. Unlike `astype`, it leaves a 16-bit value unrounded.
Expr promote_to(const Expr& x, DType dtype);

/// A narrow float as the float32 that it is computed in, so that comparisons see it unrounded.
Expr as_computed(const Expr& x);

/// `x` as a tensor of `dtype` would hold it, where `x` is weak and must fit.
Expr adopt_scalar(std::string_view operation, const Expr& x, DType dtype);

}  // namespace fusewise
