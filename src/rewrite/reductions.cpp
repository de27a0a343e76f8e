#include <bit>
#include <unordered_map>

#include "rewrite/passes.hpp"

namespace fusewise::rewrite {
namespace {

using Tuple = std::vector<Expr>;

/// A kernel for each of several tiny axes would store nearly as much as it read.
constexpr std::int64_t max_unrolled = 16;

/// The same tree as a reduction of `count` elements from `first` on, but element-wise.
Tuple unrolled(Tuple x, ops::Reducer reducer, std::size_t axis, std::int64_t first,
               std::int64_t count) {
  if (count == 1) {
    for (Expr& value : x) value = view_node(value, View::range(value.shape(), axis, first, 1));
    return x;
  }
  const auto half =
      static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(count - 1)));
  Tuple halves = unrolled(x, reducer, axis, first, half);
  std::ranges::move(unrolled(x, reducer, axis, first + half, count - half),
                    std::back_inserter(halves));
  Node::Compute combine{&ops::combine_definition};
  for (std::size_t i = 0; i < halves.size(); ++i)
    combine.operand_dtypes[i] = traits(halves[i].dtype()).compute;
  for (std::size_t i = 0; i < x.size(); ++i) {
    combine.options = ops::combine_options(reducer, i);
    x[i] = compute_node(combine, x[i].dtype(), halves);
  }
  return x;
}

/// The longest first, and of equal ones the last.
Tuple one_axis_at_a_time(Tuple x, const Node::Reduce& reduce) {
  Shape left = x[0].shape();
  for (std::size_t axis = 0; axis < left.size(); ++axis) {
    if (!reduce.axes[axis]) left[axis] = 1;
  }
  const bool unrolls = element_count(left) <= max_unrolled;
  while (element_count(left) > 1) {
    std::size_t longest = 0;
    for (std::size_t axis = 1; axis < left.size(); ++axis) {
      if (left[axis] >= left[longest]) longest = axis;
    }
    x = unrolls ? unrolled(std::move(x), reduce.reducer, longest, 0, left[longest])
                : reduce_node(reduce.reducer, std::move(x), AxisSet().set(longest));
    left[longest] = 1;
  }
  return x;
}

}  // namespace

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
                      Tuple results = one_axis_at_a_time(node.inputs, *reduce);
                      if (results.size() == 1) return results[0];
                      tuples.emplace(&node, std::move(results));
                      return {};
                    });
}

}  // namespace fusewise::rewrite
