#pragma once

// What several passes and the planner ask of a node.

#include "graph/graph.hpp"

namespace fusewise {

inline constexpr std::uint32_t product_kinds =
    kinds_of<Node::Matmul, Node::Attention, Node::AttentionBackward>;

inline bool is_product(const Node& node) { return node.as<Node::Matmul>() || node.as_attention(); }
inline bool is_view(const Node& node) { return node.as_view() || node.as<Node::Reshape>(); }
/// Whether it is a further store of its input's kernel.
inline bool is_side_result(const Node& node) {
  return node.as<Node::AttentionLse>() || node.as<Node::AttentionGradient>();
}
/// How many of its first inputs it reads many times over, and so from memory.
inline std::size_t count_factors(const Node& node) {
  if (node.as<Node::AttentionBackward>() != nullptr) return 4;
  if (node.as<Node::Attention>() != nullptr) return 3;
  return node.as<Node::Matmul>() != nullptr ? 2 : 0;
}
/// Whether it only changes the dtype, as a store would.
bool is_conversion(const Node& node);

Handle beneath_views(const Graph& graph, Handle vertex);
Handle beneath_conversions(const Graph& graph, Handle vertex);

/// Where the input of a reshape or a permutation lies, if the node itself lies in `target`.
std::optional<Layout> layout_of_source(const Node& node, const Layout& target);

}  // namespace fusewise
