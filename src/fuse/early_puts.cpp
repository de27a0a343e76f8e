#include "fuse/early_puts.hpp"

#include "fuse/rules.hpp"

namespace fusewise::fuse {
namespace {

constexpr std::size_t target_input = 2;

bool is_put(const Graph& graph, Handle vertex) {
  return graph.node(vertex).as<Node::Scatter>() != nullptr;
}

/// Follows a piece of an output down through views, and through puts if `passes_puts`.
Piece descend(const Graph& graph, Piece piece, bool passes_puts) {
  while (true) {
    const std::span inputs = graph.inputs(piece.vertex);
    if (passes_puts && is_put(graph, piece.vertex)) {
      piece.vertex = inputs[target_input];
    } else if (const auto source = layout_of_source(graph.node(piece.vertex), piece.layout)) {
      piece.vertex = inputs[0];
      piece.layout = *source;
    } else {
      return piece;
    }
  }
}

bool is_in_place(const Request& request, const Piece& put) {
  const Graph& graph = request.graph;
  const Piece base = descend(graph, put, /*passes_puts=*/true);
  const auto* parameter = graph.node(base.vertex).as<Node::Parameter>();
  if (parameter == nullptr || graph.node(base.vertex).is_weak) return false;
  const Buffer& output = request.buffers[output_buffer(put.output)];
  const Buffer& input = request.buffers[output_buffer(graph.roots().size()) + parameter->position];
  return input.dtype == output.dtype &&
         input.address == output.address + base.layout.offset * bit_width(output.dtype) &&
         same_strides(input.layout.shape, input.layout.strides, base.layout.strides);
}

}  // namespace

std::vector<Piece> find_early_puts(const Request& request) {
  const Graph& graph = request.graph;
  std::vector<Piece> puts;
  if (!graph.has_any(kinds_of<Node::Scatter>)) return puts;
  std::vector<bool> is_needed(static_cast<std::size_t>(graph.size()));
  for (Handle vertex = graph.size(); vertex-- > 0;) {
    if (!is_needed[vertex] && !is_product(graph.node(vertex))) continue;
    for (const Handle input : graph.inputs(vertex)) is_needed[input] = true;
  }

  for (std::size_t output = 0; output < request.given; ++output) {
    const Piece whole{graph.roots()[output], output, request.buffers[output_buffer(output)].layout};
    if (whole.layout.shape != graph.node(whole.vertex).shape) continue;
    const Piece put = descend(graph, whole, /*passes_puts=*/false);
    if (is_put(graph, put.vertex) && is_needed[put.vertex] && is_in_place(request, put))
      puts.push_back(put);
  }
  return puts;
}

}  // namespace fusewise::fuse
