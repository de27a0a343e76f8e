#include "graph/pieces.hpp"

#include <algorithm>

namespace fusewise {
namespace {

/// The indices `i` below `count` for which `start + step * i` lies in [0, extent), as [begin, end).
std::pair<std::int64_t, std::int64_t> indices_within(View::Source source, std::int64_t count,
                                                     std::int64_t extent) {
  const std::int64_t start = source.step > 0 ? source.start : extent - 1 - source.start;
  const auto first_reaching = [&](std::int64_t bound) {
    return std::min(count,
                    ceil_divide(std::max<std::int64_t>(bound - start, 0), std::abs(source.step)));
  };
  return {first_reaching(0), first_reaching(extent)};
}

}  // namespace

const Node* find_concat_to_enter(const Node& compute) {
  const Node* found = nullptr;
  std::size_t pieces = 1;
  for (const NodePtr& input : compute.inputs) {
    if (input->as<Node::Concat>() == nullptr) continue;
    // Concats along one axis add their cuts; along different axes they multiply them.
    const bool is_parallel = found != nullptr && input->shape == found->shape &&
                             input->as<Node::Concat>()->axis == found->as<Node::Concat>()->axis;
    pieces = is_parallel ? pieces + count_pieces(*input) - 1 : pieces * count_pieces(*input);
    // A concat that is broadcast is small, and not worth cutting the rest for.
    if (found == nullptr && input->shape == compute.shape) found = input.get();
  }
  return pieces <= max_pieces && element_count(compute.shape) != 0 ? found : nullptr;
}

Expr compute_by_parts(const Node& concat, std::span<const Expr> operands, const Shape& shape,
                      const std::function<Expr(std::span<const Expr>)>& compute) {
  const std::size_t axis = concat.as<Node::Concat>()->axis;
  const std::size_t axes_after = shape.size() - 1 - axis;
  std::vector<Expr> results;
  std::int64_t start = 0;
  for (const NodePtr& part : concat.inputs) {
    std::vector<Expr> cut(operands.begin(), operands.end());
    for (Expr& operand : cut) {
      if (operand.ndim() <= axes_after) continue;
      const std::size_t own_axis = operand.ndim() - 1 - axes_after;
      if (operand.shape()[own_axis] == 1) continue;
      operand =
          view_node(operand, View::range(operand.shape(), own_axis, start, part->shape[axis]));
    }
    results.push_back(compute(cut));
    start += part->shape[axis];
  }
  return concat_node(results, axis);
}

std::optional<Expr> view_by_parts(const Node& source, const View& view) {
  const auto* concat = source.as<Node::Concat>();
  if (concat == nullptr || concat->pieces > max_pieces || element_count(view.shape) == 0) {
    return std::nullopt;
  }
  View shifted = view;
  View::Source& along = shifted.sources[concat->axis];
  std::vector<Expr> results;
  for (const NodePtr& part : source.inputs) {
    const std::int64_t extent = part->shape[concat->axis];
    if (along.step == 0) {
      if (along.start < extent) return view_node(Expr(part), shifted);
    } else if (const auto [begin, end] = indices_within(along, view.shape[along.axis], extent);
               begin < end) {
      const View cut = View::range(view.shape, along.axis, begin, end - begin);
      results.push_back(view_node(Expr(part), cut.of(shifted)));
    }
    along.start -= extent;
  }
  if (along.step < 0) std::ranges::reverse(results);
  return concat_node(results, along.axis);
}

}  // namespace fusewise
