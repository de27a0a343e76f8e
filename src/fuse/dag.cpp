#include <bit>

#include "fuse/rules.hpp"

namespace fusewise::fuse {

Dag::Dag(const Request& planned, std::span<const Obstacle> found)
    : request(planned),
      obstacles(found),
      has_windows_(
          planned.graph.has_any(kinds_of<Node::Window>) ||
          std::ranges::any_of(planned.buffers, has_overlapping_windows, &kernel::Buffer::layout)) {
  facts_.reserve(static_cast<std::size_t>(size()));
  for (Handle vertex = 0; vertex < size(); ++vertex)
    facts_.push_back(rules_of(node(vertex)).analyze(*this, vertex));
}

Rows Dag::rows(Handle reduction) const {
  const auto* reduce = node(reduction).as<Node::Reduce>();
  const Handle source = input(reduction, 0);
  const auto* before = node(source).as<Node::Reduce>();
  const bool continues = before != nullptr && before->reducer == reduce->reducer &&
                         node(reduction).inputs.size() == 1 && !obstacles[source].must_store;
  Rows found = continues ? rows(source) : Rows{node(source).shape, {}, reduction};
  found.axes.push_back(axis_list(reduce->axes)[0]);
  return found;
}

std::optional<Stored> Dag::find_stored(Handle vertex, int views_left) const {
  const Node& own = node(vertex);
  if (const auto* parameter = own.as<Node::Parameter>(); parameter != nullptr && !own.is_weak) {
    const std::size_t buffer = output_buffer(request.graph.roots().size()) + parameter->position;
    return Stored{buffer, own.dtype, request.buffers[buffer].layout};
  }
  const View* view = own.as_view();
  const bool is_bitcast = own.as<Node::Bitcast>() != nullptr;
  if (const auto* window = own.as<Node::Window>(); window != nullptr && views_left > 0) {
    std::optional<Stored> source = find_stored(input(vertex, 0), views_left - 1);
    if (source) source->layout = window->of(source->layout);
    return source;
  }
  if (views_left == 0 || (view == nullptr && own.as<Node::Reshape>() == nullptr && !is_bitcast))
    return {};
  const std::optional<Stored> source = find_stored(input(vertex, 0), views_left - 1);
  if (!source) return {};
  const std::optional<Layout> layout =
      is_bitcast        ? bitcast_layout(source->layout, source->dtype, own.dtype,
                                         request.buffers[source->buffer].address)
      : view != nullptr ? view->of(source->layout)
                        : try_reshape(source->layout, own.shape);
  return layout ? std::optional(Stored{source->buffer, own.dtype, *layout}) : std::nullopt;
}

BitAddress Dag::address_of(const Stored& stored) const {
  return request.buffers[stored.buffer].address + stored.layout.offset * traits(stored.dtype).bits;
}

Facts Dag::facts_over(Handle vertex, std::span<const Handle> inputs, int cost) const {
  constexpr int max_cost = 1 << 20;
  Facts own{cost};
  for (const Handle from : inputs) {
    const bool is_stored = facts(from).largest_source == 0;
    own.largest_source = std::max(own.largest_source, is_stored ? element_count(node(from).shape)
                                                                : facts(from).largest_source);
    if (!node(from).is_host_scalar()) own.cost = std::min(own.cost + facts(from).cost, max_cost);
    if (facts(from).product == none || facts(from).chain < own.chain) continue;
    own.product = facts(from).product;
    own.chain = facts(from).chain;
  }
  // It takes a reduction for which it has each element of the rows, or else the largest for which
  // it has an element for each row. Being the epilogue of another product comes first.
  const Shape& shape = node(vertex).shape;
  std::int64_t largest = 0;
  for (const Handle from : inputs) {
    const Handle reduction = facts(from).reduction;
    if (reduction == none) continue;
    const auto [whole, axes, first_step] = rows(reduction);
    const bool fits = shape == whole || View::of_rows(shape, whole, axes);
    const bool is_epilogue =
        own.product != none && own.product != facts(input(first_step, 0)).product;
    const std::int64_t size = shape == whole ? max_size + 1 : element_count(whole);
    if (!fits || is_epilogue || size <= largest) continue;
    largest = size;
    own.reduction = reduction;
  }
  return own;
}

}  // namespace fusewise::fuse
