// The step of backpropagation for each kind of node. A composite's stands beside its formula.

#pragma once

#include "graph/backward.hpp"

namespace fusewise::autodiff {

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
void differentiate(Backward& step, const Node::Attention& attention);

/// `x` with the axes `moved` joined to the front of `axis`. They stay behind with an extent of 1.
Expr join_axes(const Expr& x, AxisSet moved, std::size_t axis);

}  // namespace fusewise::autodiff
