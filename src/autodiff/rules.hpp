// The step of backpropagation for each kind of node. A composite's stands beside its formula.

#pragma once

#include <functional>

#include "autodiff/accumulator.hpp"
#include "graph/graph.hpp"

namespace fusewise::autodiff {

/// For a rule that passes gradients further down than its node's inputs.
struct Beneath {
  const Graph& graph;
  std::span<const Handle> operands;
  /// For each vertex, whether it depends on an input of the whole pass.
  const std::vector<bool>& varies;
  /// No gradient may go around one of those.
  std::function<bool(Handle)> is_input;
  /// For each vertex.
  std::span<Accumulator> cotangents;
};

// element_wise.cpp
void differentiate(Backward& step, const Node::Compute& compute);
void differentiate(Backward& step, const Node::Bitcast& bitcast);

// views.cpp
void differentiate(Backward& step, const Node::MaskedView& padding);
void differentiate(Backward& step, const Node::Window& window);
void differentiate(Backward& step, const Node::Reshape& reshape);
void differentiate(Backward& step, const Node::Concat& concat);
void differentiate(Backward& step, const Node::Gather& gather);

// reductions.cpp
void differentiate(Backward& step, const Node::Reduce& reduce);
void differentiate(Backward& step, const Node::Scan& scan);

// products.cpp
void differentiate(Backward& step, const Node::Matmul& matmul);

// attention.cpp
void differentiate(Backward& step, const Node::Attention& attention, const Beneath& beneath);
/// The step is that of its backward pass.
void differentiate(Backward& step, const Node::AttentionGradient& gradient);

/// `x` with the axes `moved` joined to the front of `axis`. They stay behind with an extent of 1.
Expr join_axes(const Expr& x, AxisSet moved, std::size_t axis);

}  // namespace fusewise::autodiff
