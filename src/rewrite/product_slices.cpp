#include "rewrite/passes.hpp"

namespace fusewise::rewrite {
namespace {

/// What a view reads of its source, as a slice of each of the source's axes.
View slice_read_by(const View& view, std::size_t rank) {
  View slice{Shape::filled(rank, 1)};
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const auto [start, step, followed] = view.sources[axis];
    if (step != 0) slice.shape[axis] = view.shape[followed];
    slice.follow(axis, axis, start, step);
  }
  return slice;
}

/// The same view of that slice.
View of_slice(View view) {
  for (View::Source& source : view.sources) source = {0, source.step != 0 ? 1 : 0, source.axis};
  return view;
}

/// What a slice of a product, or of an element-wise node, reads of its input `i`.
View slice_of_input(const Node& node, const View& slice, std::size_t i) {
  const std::size_t rank = node.inputs[i].ndim(), missing = slice.shape.size() - rank;
  View own = View::identity(node.inputs[i].shape());
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const bool is_k = node.as<Node::Matmul>() != nullptr && axis == rank - 1 - i;
    if (own.shape[axis] == 1 || is_k) continue;
    const View::Source source = slice.sources[missing + axis];
    own.shape[axis] = slice.shape[missing + axis];
    own.follow(axis, axis, source.start, source.step);
  }
  return own;
}

/// For each product, and each element-wise step after one, the slice that all its users read.
std::vector<std::optional<View>> find_slices(const Graph& graph) {
  std::vector<bool> may_slice(static_cast<std::size_t>(graph.size()));
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    const Node& node = graph.node(vertex);
    may_slice[vertex] = node.as<Node::Compute>() != nullptr
                            ? std::ranges::any_of(graph.inputs(vertex),
                                                  [&](Handle input) { return may_slice[input]; })
                            : node.as<Node::Matmul>() != nullptr && node.inputs.size() == 2;
  }

  for (const Handle root : graph.roots()) may_slice[root] = false;
  std::vector<std::optional<View>> slices(may_slice.size());
  for (Handle vertex = graph.size(); vertex-- > 0;) {
    const Node& node = graph.node(vertex);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Handle input = graph.inputs(vertex)[i];
      if (!may_slice[input]) continue;
      std::optional<View> read;
      if (node.as_view() != nullptr) read = slice_read_by(*node.as_view(), node.inputs[i].ndim());
      if (const std::optional<View>& own = slices[vertex]) read = slice_of_input(node, *own, i);
      const std::int64_t size = read ? element_count(read->shape) : 0;
      may_slice[input] =
          size > 0 && size < node.inputs[i].size() && (!slices[input] || slices[input] == read);
      slices[input] = may_slice[input] ? read : std::nullopt;
    }
  }
  return slices;
}

}  // namespace

Graph slice_products(Graph graph) {
  if (!graph.has_any(kinds_of<Node::Matmul>) || !graph.has_any(kinds_of<Node::AffineView>))
    return graph;
  const std::vector<std::optional<View>> slices = find_slices(graph);
  // The nodes as they were, whose inputs still have their whole shapes.
  std::vector<Expr> whole;
  whole.reserve(slices.size());
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) whole.push_back(graph.expr(vertex));
  return apply_rule(std::move(graph), kinds_of<Node::Matmul, Node::Compute, Node::AffineView>,
                    [&](const Expr& expr, Handle vertex) -> std::optional<Expr> {
                      const Node &node = node_of(expr), &before = node_of(whole[vertex]);
                      const auto is_sliced = [&](std::size_t i) {
                        return node.inputs[i].shape() != before.inputs[i].shape();
                      };
                      if (node.as_view() != nullptr && is_sliced(0))
                        return view_node(node.inputs[0], of_slice(*node.as_view()));
                      const std::optional<View>& slice = slices[vertex];
                      if (!slice) return {};
                      std::vector<Expr> inputs = node.inputs;
                      for (std::size_t i = 0; i < inputs.size(); ++i) {
                        if (!is_sliced(i))
                          inputs[i] = view_node(inputs[i], slice_of_input(before, *slice, i));
                      }
                      return make_node(node.kind, node.dtype, slice->shape, std::move(inputs),
                                       node.flags());
                    });
}

}  // namespace fusewise::rewrite
