#include <bit>

#include "fuse/rules.hpp"

namespace fusewise::fuse {

Dag::Dag(const Request& planned) : request(planned) {
  facts_.reserve(static_cast<std::size_t>(size()));
  for (Handle vertex = 0; vertex < size(); ++vertex)
    facts_.push_back(rules_of(node(vertex)).analyze(*this, vertex));
}

Rows Dag::rows(Handle reduction) const {
  const AxisSet axes = node(reduction).as<Node::Reduce>()->axes;
  return {node(reduction).inputs[0].shape(),
          static_cast<std::size_t>(std::countr_zero(axes.to_ulong()))};
}

std::optional<Stored> Dag::find_stored(Handle vertex, int views_left) const {
  const Node& own = node(vertex);
  if (const auto* parameter = own.as<Node::Parameter>(); parameter != nullptr && !own.is_weak) {
    const std::size_t buffer = output_buffer(request.graph.roots().size()) + parameter->position;
    return Stored{buffer, request.buffers[buffer].layout};
  }
  const View* view = own.as_view();
  if (views_left == 0 || (view == nullptr && own.as<Node::Reshape>() == nullptr)) return {};
  const std::optional<Stored> source = find_stored(input(vertex, 0), views_left - 1);
  if (!source) return {};
  const std::optional<Layout> layout =
      view != nullptr ? view->of(source->layout) : try_reshape(source->layout, own.shape);
  return layout ? std::optional(Stored{source->buffer, *layout}) : std::nullopt;
}

BitAddress Dag::address_of(const Stored& stored) const {
  const Buffer& buffer = request.buffers[stored.buffer];
  return buffer.address + stored.layout.offset * traits(buffer.dtype).bits;
}

Facts Dag::facts_over(Handle vertex, std::span<const Handle> inputs, int cost) const {
  constexpr int max_cost = 1 << 20;
  Facts own{cost};
  for (const Handle from : inputs) {
    if (!node(from).is_host_scalar()) own.cost = std::min(own.cost + facts(from).cost, max_cost);
    if (facts(from).product == none || facts(from).chain < own.chain) continue;
    own.product = facts(from).product;
    own.chain = facts(from).chain;
  }
  // It takes the largest reduction for which it has an element for each row, or for each element
  // of a row. Being the epilogue of another product comes first.
  const Shape& shape = node(vertex).shape;
  std::int64_t largest = 0;
  for (const Handle from : inputs) {
    const Handle reduction = facts(from).reduction;
    if (reduction == none) continue;
    const auto [whole, axis] = rows(reduction);
    const bool fits = shape == whole || View::of_rows(shape, whole, axis);
    const bool is_epilogue =
        own.product != none && own.product != facts(input(reduction, 0)).product;
    if (!fits || is_epilogue || element_count(whole) <= largest) continue;
    largest = element_count(whole);
    own.reduction = reduction;
  }
  return own;
}

}  // namespace fusewise::fuse
