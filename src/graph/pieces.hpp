#pragma once

// Operations and views move inside a concat, so that the concat stays outermost and its parts are
// written straight into the result: f(concat(a, b), y) is concat(f(a, y[:n]), f(b, y[n:])).

#include <functional>

#include "graph/node.hpp"

namespace fusewise {

/// Past this many pieces, storing the concat costs less than the kernels for its parts.
inline constexpr std::size_t max_pieces = 16;

inline std::size_t count_pieces(const Node& node) {
  const auto* concat = node.as<Node::Concat>();
  return concat != nullptr ? concat->pieces : 1;
}

/// The input of `compute` to move the operation into, if any.
const Node* find_concat_to_enter(const Node& compute);

Expr compute_by_parts(const Node& concat, std::span<const Expr> operands, const Shape& shape,
                      const std::function<Expr(std::span<const Expr>)>& compute);

/// `view` of `source` as a concat of views, if `source` is a concat of few pieces.
std::optional<Expr> view_by_parts(const Node& source, const View& view);

}  // namespace fusewise
