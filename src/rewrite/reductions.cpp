#include <unordered_map>

#include "rewrite/passes.hpp"

namespace fusewise::rewrite {
namespace {

using Tuple = std::vector<Expr>;

/// A kernel for each of several tiny axes would store nearly as much as it read.
constexpr std::int64_t max_tiny_size = 16;

}  // namespace

// The longest first, and of equal ones the last.
Tuple one_axis_at_a_time(Tuple x, const Node::Reduce& reduce, std::int64_t max_unrolled) {
  Shape left = x[0].shape();
  for (std::size_t axis = 0; axis < left.size(); ++axis) {
    if (!reduce.axes[axis]) left[axis] = 1;
  }
  while (element_count(left) > 1) {
    std::size_t longest = 0;
    for (std::size_t axis = 1; axis < left.size(); ++axis) {
      if (left[axis] >= left[longest]) longest = axis;
    }
    max_unrolled /= left[longest];
    x = max_unrolled > 0 ? unrolled(std::move(x), reduce.reducer, longest)
                         : reduce_node(reduce.reducer, std::move(x), AxisSet().set(longest));
    left[longest] = 1;
  }
  return x;
}

Graph split_reductions(Graph graph) {
  // The results of a tuple's reduction share its steps.
  std::unordered_map<const Node*, Tuple> tuples;
  return apply_rule(std::move(graph), kinds_of<Node::Reduce, Node::Result>,
                    [&](const Expr& expr) -> std::optional<Expr> {
                      const Node& node = node_of(expr);
                      if (const auto* result = node.as<Node::Result>()) {
                        const auto found = tuples.find(&node_of(node.inputs[0]));
                        if (found != tuples.end()) return found->second[result->position];
                      }
                      const auto* reduce = node.as<Node::Reduce>();
                      if (reduce == nullptr || reduce->axes.count() == 1) return {};
                      std::int64_t size = 1;
                      for (const std::size_t axis : axis_list(reduce->axes))
                        size *= node.inputs[0].shape()[axis];
                      Tuple results = one_axis_at_a_time(node.inputs, *reduce,
                                                         size <= max_tiny_size ? size : 0);
                      if (results.size() == 1) return results[0];
                      tuples.emplace(&node, std::move(results));
                      return {};
                    });
}

}  // namespace fusewise::rewrite
