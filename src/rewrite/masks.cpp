#include "rewrite/passes.hpp"

namespace fusewise::rewrite {
namespace {

Expr with_borders(const Expr& source, const View& view, const Expr& value) {
  const auto filled = [&](const Shape& shape) { return view_node(value, {shape}); };
  Dims begin = Dims::filled(view.shape.size(), 0), end = view.shape;
  for (std::size_t axis = 0; axis < source.ndim(); ++axis) {
    const View::Source& index = view.sources[axis];
    if (index.step == 0) {
      if (index.start < 0 || index.start >= source.shape()[axis]) return filled(view.shape);
      continue;
    }
    const auto [first, last] = index.within(source.shape()[axis], view.shape[index.axis]);
    begin[index.axis] = std::max(begin[index.axis], first);
    end[index.axis] = std::min(end[index.axis], last);
  }
  View inside = view;
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (begin[axis] >= end[axis]) return filled(view.shape);
    inside = View::range(inside.shape, axis, begin[axis], end[axis] - begin[axis]).of(inside);
  }

  Expr result = view_node(source, inside);
  // Inner axes first, so that the borders of outer ones are whole slabs.
  for (std::size_t axis = view.shape.size(); axis-- > 0;) {
    Shape before = result.shape(), after = before;
    before[axis] = begin[axis];
    after[axis] = view.shape[axis] - end[axis];
    result = concat_node(std::array{filled(before), result, filled(after)}, axis);
  }
  return result;
}

}  // namespace

Graph expand_masks(Graph graph) {
  return apply_rule(std::move(graph), kinds_of<Node::MaskedView>, [](const Expr& expr) {
    const Node& node = node_of(expr);
    return with_borders(node.inputs[0], *node.as<Node::MaskedView>()->view, node.inputs[1]);
  });
}

}  // namespace fusewise::rewrite
