#include "ops/casts.hpp"
#include "ops/catalogue.hpp"
#include "ops/checks.hpp"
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

/// Whether every value of `from` is one of `to`, so that a conversion need not round.
bool converts_exactly(DType from, DType to) {
  if (kind_of(to) != Kind::floating || kind_of(from) > Kind::floating) return from == to;
  return from == to ||
         (!is_half(to) && traits(to).compute == to && bit_width(from) < bit_width(to));
}

/// The node converts a tensor as it loads it, so the conversion need not be stored.
std::optional<Expr> without_conversion(const Node& pad) {
  const Node& source = node_of(pad.inputs[0]);
  if (!source.applies(ops::astype_definition) &&
      !source.applies(ops::row(ops::Code::positive).definition))
    return {};
  const Expr& x = source.inputs[0];
  const auto& conversion = *source.as<Node::Compute>();
  if (!node_of(x).keeps_bits || !converts_exactly(x.dtype(), pad.dtype) ||
      (source.applies(ops::astype_definition) && conversion.options != ops::astype_options({})))
    return {};
  return with_inputs(pad, {x, pad.inputs[1]});
}

/// `pad(f(x))` as `f(pad(x))`, for a mode that only repeats elements, if `f` is within the budget.
std::optional<Expr> with_padded_operands(const Node& pad, const Expr& x, int& budget) {
  const Node& node = node_of(x);
  const auto [view, mode] = *pad.as<Node::MaskedView>();
  const Shape& whole = pad.inputs[0].shape();
  bool varies = false;
  for (std::size_t axis = 0; axis < x.ndim(); ++axis) {
    const std::size_t padded = axis + whole.size() - x.ndim();
    varies = varies || (x.shape()[axis] > 1 && view->shape[padded] != whole[padded]);
  }
  if (!varies) return x;
  const auto* compute = node.as<Node::Compute>();
  if (compute == nullptr || ops::is_check(compute->definition))
    return padded_node({view_node(x, View::broadcast(x.shape(), whole))}, *view, mode);

  if (budget -= compute->definition->cost; budget < 0) return {};
  std::vector<Expr> operands;
  for (const Expr& input : node.inputs) {
    std::optional<Expr> operand = with_padded_operands(pad, input, budget);
    if (!operand) return {};
    operands.push_back(std::move(*operand));
  }
  return compute_node(*compute, node.dtype, std::move(operands), node.flags());
}

/// For each vertex, whether a window slides over it, or over element-wise work on it.
std::vector<bool> find_under_windows(const Graph& graph) {
  std::vector<bool> is_under(static_cast<std::size_t>(graph.size()));
  for (Handle vertex = graph.size(); vertex-- > 0;) {
    const Node& node = graph.node(vertex);
    const bool passes_on = node.as<Node::Compute>() || node.as_view() || node.as<Node::Reshape>();
    if (node.as<Node::Window>() == nullptr && !(passes_on && is_under[vertex])) continue;
    for (const Handle input : graph.inputs(vertex)) is_under[input] = true;
  }
  return is_under;
}

}  // namespace

Graph expand_masks(Graph graph) {
  if (!graph.has_any(kinds_of<Node::MaskedView>)) return graph;
  // Each tap of a window would repeat the work, so there it must be slight.
  constexpr int max_cost = 64, max_cost_of_tap = 2;
  const std::vector<bool> is_under_window = find_under_windows(graph);
  return apply_rule(std::move(graph), kinds_of<Node::MaskedView>,
                    [&](const Expr& expr, Handle vertex) -> std::optional<Expr> {
                      const Node& node = node_of(expr);
                      const auto [view, mode] = *node.as<Node::MaskedView>();
                      if (mode != PadMode::constant) {
                        int budget = is_under_window[vertex] ? max_cost_of_tap : max_cost;
                        const std::optional<Expr> result =
                            with_padded_operands(node, node.inputs[0], budget);
                        if (!result) return {};
                        return view_node(*result, View::broadcast(result->shape(), node.shape));
                      }
                      if (is_under_window[vertex] && node.inputs[0].size() > 0)
                        return without_conversion(node);
                      return with_borders(node.inputs[0], *view, node.inputs[1]);
                    });
}

}  // namespace fusewise::rewrite
