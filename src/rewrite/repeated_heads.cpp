#include "rewrite/passes.hpp"

namespace fusewise::rewrite {
namespace {

/// The distinct heads of keys or values that repeat each head several times in a row.
std::optional<Expr> distinct_heads(const Expr& x) {
  const Node& joined = node_of(x);
  if (joined.as<Node::Reshape>() == nullptr) return {};
  const Expr& grouped = joined.inputs[0];
  const View* view = node_of(grouped).as_view();
  if (view == nullptr || grouped.ndim() != x.ndim() + 1) return {};

  const std::size_t group_axis = grouped.ndim() - 3;
  const View first = View::without(grouped.shape(), AxisSet().set(group_axis));
  Shape repeated = first.shape;
  repeated[group_axis - 1] *= grouped.shape()[group_axis];
  const auto follows_group = [&](const View::Source& source) {
    return source.step != 0 && source.axis == group_axis;
  };
  if (repeated != x.shape() || std::ranges::any_of(view->sources, follows_group)) return {};
  return view_node(node_of(grouped).inputs[0], first.of(*view));
}

}  // namespace

Graph share_repeated_heads(Graph graph) {
  return apply_rule(std::move(graph), kinds_of<Node::Attention>,
                    [](const Expr& expr) -> std::optional<Expr> {
                      std::vector<Expr> inputs = node_of(expr).inputs;
                      const std::optional<Expr> k = distinct_heads(inputs[1]);
                      const std::optional<Expr> v = distinct_heads(inputs[2]);
                      if (!k || !v || k->shape().end()[-3] != v->shape().end()[-3]) return {};
                      inputs[1] = *k;
                      inputs[2] = *v;
                      return with_inputs(node_of(expr), std::move(inputs));
                    });
}

}  // namespace fusewise::rewrite
