#include "graph/patterns.hpp"

#include "ops/casts.hpp"
#include "ops/catalogue.hpp"

namespace fusewise {
namespace {

/// The layout of a view's source in `target`, if the view only permutes its axes.
std::optional<Layout> unpermuted(const View& view, const Shape& source, const Layout& target) {
  if (element_count(view.shape) != element_count(source)) return {};
  Layout layout{source, Strides::filled(source.size(), 0), target.offset};
  for (std::size_t axis = 0; axis < source.size(); ++axis) {
    const auto [start, step, followed] = view.sources[axis];
    if (source[axis] == 1) continue;
    if (step != 1 || view.shape[followed] != source[axis]) return {};
    layout.strides[axis] = target.strides[followed];
  }
  return layout;
}

}  // namespace

bool is_conversion(const Node& node) {
  return node.applies(ops::row(ops::Code::positive).definition) ||
         (node.applies(ops::astype_definition) &&
          node.as<Node::Compute>()->options == ops::astype_options({}));
}

Handle beneath_views(const Graph& graph, Handle vertex) {
  while (is_view(graph.node(vertex))) vertex = graph.inputs(vertex)[0];
  return vertex;
}

Handle beneath_conversions(const Graph& graph, Handle vertex) {
  while (is_conversion(graph.node(vertex))) vertex = graph.inputs(vertex)[0];
  return vertex;
}

std::optional<Layout> layout_of_source(const Node& node, const Layout& target) {
  if (!is_view(node) || target.shape != node.shape) return {};
  const Shape& source = node.inputs[0].shape();
  return node.as_view() ? unpermuted(*node.as_view(), source, target) : try_reshape(target, source);
}

}  // namespace fusewise
