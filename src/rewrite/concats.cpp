#include <algorithm>
#include <bitset>
#include <set>

#include "graph/patterns.hpp"
#include "rewrite/passes.hpp"

namespace fusewise::rewrite {
namespace {

/// Past this many pieces, storing the concat costs less than the kernels for its parts. A stencil
/// over a padded cube has 27, and the gradient of a wide layer's weights up to 32.
constexpr std::size_t max_pieces = 32;
/// A last axis this short is cut into columns, which one kernel then writes interleaved.
constexpr std::int64_t max_interleaved = 4;

/// Adds to `count` the cuts of a concat and of those in it, until there are too many.
std::size_t count_pieces(const Node& node, std::size_t count = 1) {
  if (node.as<Node::Concat>() == nullptr) return count;
  count += node.inputs.size() - 1;
  for (std::size_t i = 0; i < node.inputs.size() && count <= max_pieces; ++i) {
    count = count_pieces(node_of(node.inputs[i]), count);
  }
  return std::min(count, max_pieces + 1);
}

bool is_small_concat(const Node& node) {
  return node.as<Node::Concat>() != nullptr && count_pieces(node) <= max_pieces;
}

std::size_t axis_of(const Node& concat) { return concat.as<Node::Concat>()->axis; }

std::optional<Expr> view_by_parts(const Node& source, const View& view) {
  if (!is_small_concat(source) || element_count(view.shape) == 0) return {};
  View shifted = view;
  View::Source& along = shifted.sources[axis_of(source)];
  std::vector<Expr> results;
  for (const Expr& part : source.inputs) {
    const std::int64_t extent = part.shape()[axis_of(source)];
    if (along.step == 0) {
      if (along.start < extent) return view_of_parts(part, shifted);
    } else if (const auto [begin, end] = along.within(extent, view.shape[along.axis]);
               begin < end) {
      const View cut = View::range(view.shape, along.axis, begin, end - begin);
      results.push_back(view_of_parts(part, cut.of(shifted)));
    }
    along.start -= extent;
  }
  if (along.step < 0) std::ranges::reverse(results);
  return concat_node(results, along.axis);
}

/// Joins what `build` makes of the operands, cut as `concat` is. They broadcast to its shape.
Expr by_parts(const Node& concat, std::span<const Expr> operands,
              const std::function<Expr(std::vector<Expr>)>& build) {
  const std::size_t axis = axis_of(concat), axes_after = concat.shape.size() - 1 - axis;
  std::vector<Expr> results;
  for (std::int64_t start = 0; const Expr& part : concat.inputs) {
    std::vector<Expr> cut(operands.begin(), operands.end());
    for (Expr& operand : cut) {
      if (operand.ndim() <= axes_after) continue;
      const std::size_t own_axis = operand.ndim() - 1 - axes_after;
      if (operand.shape()[own_axis] == 1) continue;
      operand =
          view_of_parts(operand, View::range(operand.shape(), own_axis, start, part.shape()[axis]));
    }
    results.push_back(build(std::move(cut)));
    start += part.shape()[axis];
  }
  return concat_node(results, axis);
}

/// Where concats cut each axis, counted from the last.
using Cuts = std::array<std::set<std::int64_t>, max_rank>;

void add_cuts(const Node& node, Dims start, Cuts& cuts) {
  if (node.as<Node::Concat>() == nullptr) return;
  const std::size_t axis = axis_of(node);
  for (const Expr& part : node.inputs) {
    if (start[axis] > 0) cuts[node.shape.size() - 1 - axis].insert(start[axis]);
    add_cuts(node_of(part), start, cuts);
    start[axis] += part.shape()[axis];
  }
}

std::optional<Expr> compute_by_parts(const Node& node) {
  const Node* concat = nullptr;
  Cuts cuts;
  for (const Expr& operand : node.inputs) {
    const Node& input = node_of(operand);
    if (input.as<Node::Concat>() == nullptr) continue;
    if (!is_small_concat(input)) return {};
    add_cuts(input, Dims::filled(input.shape.size(), 0), cuts);
    // A concat that is broadcast is small, and not worth cutting the rest for.
    if (concat == nullptr && input.shape == node.shape) concat = &input;
  }
  std::size_t pieces = 1;
  for (const std::set<std::int64_t>& of_axis : cuts)
    pieces = std::min(pieces * (of_axis.size() + 1), max_pieces + 1);
  if (concat == nullptr || pieces > max_pieces || element_count(node.shape) == 0) return {};
  return by_parts(*concat, node.inputs, [&](std::vector<Expr> cut) {
    const Expr part =
        compute_node(*node.as<Node::Compute>(), node.dtype, std::move(cut), node.flags());
    return compute_by_parts(node_of(part)).value_or(part);
  });
}

/// For a reduction, or one of its several results.
std::optional<Expr> reduce_by_parts(const Node& node) {
  const auto* result = node.as<Node::Result>();
  const Node& whole = result != nullptr ? node_of(node.inputs[0]) : node;
  const auto* reduce = whole.as<Node::Reduce>();
  if (reduce == nullptr || (result == nullptr && whole.inputs.size() > 1)) return {};
  const Node& concat = node_of(whole.inputs[0]);
  if (!is_small_concat(concat) || reduce->axes[axis_of(concat)]) return {};
  return by_parts(concat, whole.inputs, [&](std::vector<Expr> cut) {
    const Expr part = reduce_node(reduce->reducer, std::move(cut),
                                  reduce->axes)[result != nullptr ? result->position : 0];
    return reduce_by_parts(node_of(part)).value_or(part);
  });
}

/// For a reshape that leaves the concat's axis as it is.
std::optional<Expr> reshape_by_parts(const Node& source, const Shape& shape) {
  if (!is_small_concat(source) || element_count(shape) == 0) return {};
  const std::int64_t stride = row_major_strides(source.shape)[axis_of(source)];
  const Strides strides = row_major_strides(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] != stride || shape[axis] != source.shape[axis_of(source)]) continue;
    std::vector<Expr> parts;
    for (const Expr& part : source.inputs) {
      Shape own = shape;
      own[axis] = part.shape()[axis_of(source)];
      parts.push_back(reshape_by_parts(node_of(part), own).value_or(reshape_node(part, own)));
    }
    return concat_node(parts, axis);
  }
  return {};
}

std::optional<Expr> as_columns(const Node& concat) {
  const std::size_t axis = axis_of(concat);
  const std::int64_t count = concat.shape[axis];
  if (axis + 1 != concat.shape.size() || count > max_interleaved ||
      count == std::ssize(concat.inputs))
    return {};
  std::vector<Expr> columns;
  for (const Expr& part : concat.inputs) {
    for (std::int64_t i = 0; i < part.shape()[axis]; ++i) {
      columns.push_back(view_of_parts(part, View::range(part.shape(), axis, i, 1)));
    }
  }
  return concat_node(columns, axis);
}

/// For each vertex, the inputs whose cuts it may take over. The factor of a product is stored whole
/// anyway. And a residual sum meets a product of its own input, so all later layers would be cut.
std::vector<std::bitset<ops::max_operands>> find_cuttable_inputs(const Graph& graph) {
  const auto size = static_cast<std::size_t>(graph.size());
  std::vector<bool> is_factor(size);
  for (Handle vertex = graph.size(); vertex-- > 0;) {
    const Node& node = graph.node(vertex);
    const bool is_whole_view =
        is_factor[vertex] && is_view(node) && element_count(node.shape) >= node.inputs[0].size();
    for (const Handle input : graph.inputs(vertex).first(is_whole_view ? 1 : count_factors(node)))
      is_factor[input] = true;
  }
  // The longest chain of products at or beneath each.
  std::vector<int> chains(size);
  std::vector<std::bitset<ops::max_operands>> cuttable(size);
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    const std::span inputs = graph.inputs(vertex);
    for (const Handle input : inputs) chains[vertex] = std::max(chains[vertex], chains[input]);
    for (std::size_t i = 0; i < std::min(inputs.size(), cuttable[vertex].size()); ++i)
      cuttable[vertex][i] = !is_factor[inputs[i]] && chains[inputs[i]] == chains[vertex];
    if (is_product(graph.node(vertex))) ++chains[vertex];
  }
  return cuttable;
}

}  // namespace

Expr view_of_parts(const Expr& x, const View& view) {
  const std::optional<Expr> parts = view_by_parts(node_of(x), view);
  if (!parts) return view_node(x, view);
  node_of(x).history.is_bypassed.set(true);
  return *parts;
}

Graph hoist_concats(Graph graph) {
  if (!graph.has_any(kinds_of<Node::Concat>)) return graph;
  const std::vector<std::bitset<ops::max_operands>> cuttable = find_cuttable_inputs(graph);
  return apply_rule(
      std::move(graph), all_kinds, [&](const Expr& expr, Handle vertex) -> std::optional<Expr> {
        const Node& node = node_of(expr);
        if (node.as<Node::Concat>() != nullptr) return as_columns(node);
        const auto follows_cuts = [&](const Expr& x) {
          return cuttable[vertex][&x - node.inputs.data()] &&
                 node_of(x).as<Node::Concat>() != nullptr;
        };
        if (node.as<Node::Compute>() != nullptr)
          return std::ranges::any_of(node.inputs, follows_cuts) ? compute_by_parts(node)
                                                                : std::nullopt;
        if (!cuttable[vertex][0]) return {};
        if (const View* view = node.as_view()) return view_by_parts(node_of(node.inputs[0]), *view);
        if (node.as<Node::Reshape>() != nullptr)
          return reshape_by_parts(node_of(node.inputs[0]), node.shape);
        return reduce_by_parts(node);
      });
}

}  // namespace fusewise::rewrite
