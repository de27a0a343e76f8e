// Places the nodes that reach memory by themselves: products, gathers, scatters and checks.

#include <algorithm>
#include <ranges>

#include "kernel/backend.hpp"
#include "ops/indexing.hpp"
#include "plan/factors.hpp"
#include "plan/partition.hpp"
#include "plan/window.hpp"

namespace fusewise::kernel {

/// A product's only use becomes its epilogue. Otherwise it gets a kernel that only stores the sums.
void Partition::place_product(Handle vertex, bool must_store) {
  const Node& node = dag_.node(vertex);
  const MatrixFormat format = (*request_.backend)
                                  .matrix_format({{node.inputs[0]->dtype, node.inputs[1]->dtype}},
                                                 node.inputs[0]->shape.back(), node.shape.back(),
                                                 node.as<Node::Matmul>()->options);
  const Use use = uses[first_use[vertex]];
  Handle group = use.group;
  // A group that was refused one product tries no other, which bounds the attempts.
  const bool is_epilogue = use.next == none &&
                           !std::exchange(groups[group].has_met_product, true) && !must_store &&
                           !groups[group].axis && kind_of(format.sums()) == kind_of(node.dtype);
  if (!is_epilogue) {
    const Target target = redirect_uses(vertex, none, format.sums(), node.shape);
    group = append(groups, {temporaries.back().written_at_level, node.shape, none});
    add_store(vertex, group, none, target);
  }
  const int level = groups[group].level;
  groups[group].product =
      append(products, {vertex,
                        group,
                        format,
                        {{provide_factor(vertex, Side::left, format, level),
                          provide_factor(vertex, Side::right, format, level)}}});
}

Partition::Source Partition::provide_factor(Handle product, Side side, const MatrixFormat& format,
                                            int level) {
  const auto [stored, padded, packed] = place_factor(dag_, product, side, format);
  if (stored) return {stored->leaf, none, stored->layout};
  return provide_copy(product, static_cast<std::size_t>(side), format.dtypes[side], padded, packed,
                      level);
}

/// Readers that need the same copy share it.
Partition::Source Partition::provide_copy(Handle reader, std::size_t input, DType dtype,
                                          const Shape& padded, const Layout& layout, int level) {
  const Handle vertex = dag_.input(reader, input);
  for (Handle id = first_write_[vertex]; id != none; id = writes_[id].next) {
    Write& write = writes_[id];
    if (!write.target.is_temporary) continue;
    Temporary& copy = temporaries[write.target.position];
    if (copy.source == vertex && copy.dtype == dtype && copy.shape == padded &&
        write.target.layout.strides == layout.strides) {
      copy.written_at_level = write.level = std::max(write.level, level + 1);
      copy.last_read_at_level = std::min(copy.last_read_at_level, level);
      return {none, static_cast<Handle>(write.target.position), layout};
    }
  }
  const Handle temporary = append(temporaries, {dtype, padded, level + 1, level, vertex});
  request_write(vertex, dag_.node(reader).inputs[input],
                {true, static_cast<std::size_t>(temporary), dtype, layout}, level + 1);
  return {none, temporary, layout};
}

void Partition::expand_gather(Handle vertex, Handle use) {
  const Node &node = dag_.node(vertex), &indices = *node.inputs[0], &source = *node.inputs[1];
  const Handle group = uses[use].group;
  groups[group].cost += ops::address_definition.cost + ops::fetch_definition.cost;
  groups[group].scalars += Window::words;
  ++groups[group].operands;
  const Handle found =
      find_use(dag_.input(vertex, 0), group,
               viewpoints.through_broadcast(uses[use].viewpoint, node.shape, indices.shape));

  const std::optional<Stored> stored = find_stored(dag_, dag_.input(vertex, 1));
  const Source place =
      stored ? Source{stored->leaf, none, stored->layout}
             : provide_copy(vertex, 1, temporary_dtype(source), source.shape,
                            {source.shape, row_major_strides(source.shape)}, groups[group].level);
  uses[use].inputs = {found, append(sources, place)};
}

/// Does nothing unless `target` is the very memory that a chain of puts starts from.
bool Partition::scatter_in_place(Handle vertex, const Target& target) {
  const std::optional<BitAddress> output =
      target.is_temporary ? std::nullopt : request_.destinations[target.position].address;
  if (!output || target.dtype != dag_.node(vertex).dtype) return false;

  std::vector<std::pair<Handle, Target>> chain;
  Target seen = target;
  std::optional<Stored> stored;
  while (seen.layout.shape == dag_.node(vertex).shape && !(stored = find_stored(dag_, vertex))) {
    const Node& node = dag_.node(vertex);
    if (node.as<Node::Scatter>() != nullptr) {
      chain.emplace_back(vertex, seen);
      vertex = dag_.input(vertex, 2);
    } else {
      if (node.as<Node::Reshape>() == nullptr) return false;
      const std::optional<Layout> layout = try_reshape(seen.layout, node.inputs[0]->shape);
      if (!layout) return false;
      seen.layout = *layout;
      vertex = dag_.input(vertex, 0);
    }
    if (vertex == none) return false;
  }
  if (!stored || *output + seen.layout.offset * traits(target.dtype).bits != stored->address ||
      !same_strides(seen.layout.shape, seen.layout.strides, stored->layout.strides)) {
    return false;
  }
  for (int turn = 0; const auto& [put, places] : std::views::reverse(chain)) {
    Scatter& scatter = add_scatter(put, places, 0, dag_.node(put).inputs[1]->shape, turn++);
    scatter.values = find_use(dag_.input(put, 1), scatter.group, none);
    scatter.leaf = stored->leaf;
  }
  return true;
}

/// Where the call itself can raise a fault, it does so before it writes to the caller's tensors.
void Partition::check_before_writing(Handle vertex) {
  // The caller's tensors come first among the destinations.
  if (!(*request_.backend).raises_faults_at_once() || !request_.destinations[0].address) return;
  bool is_needed = false;
  for (Handle id = first_use[vertex]; id != none; id = uses[id].next) {
    uses[id].is_checked_already = uses[id].temporary == none && groups[uses[id].group].level == 0;
    is_needed = is_needed || uses[id].is_checked_already;
  }
  if (!is_needed) return;
  const Handle group = join_scattering_group(1, dag_.node(vertex).shape, 0);
  find_use(vertex, group, none);
}

void Partition::write_winners(Handle vertex, const Target& target, int level) {
  const Node& node = dag_.node(vertex);
  temporaries[target.position].written_at_level = level + 1;
  request_write(none, node.inputs[1], target, level + 1);
  add_scatter(vertex, target, level, node.inputs[0]->shape, 0);
}

Handle Partition::join_scattering_group(int level, const Shape& shape, int turn) {
  return join_group({.level = level,
                     .shape = shape,
                     .next = none,
                     .has_met_product = true,
                     .scatters = true,
                     .turn = turn},
                    none);
}

Partition::Scatter& Partition::add_scatter(Handle vertex, const Target& target, int level,
                                           const Shape& shape, int turn) {
  const Handle group = join_scattering_group(level, shape, turn);
  groups[group].cost += ops::address_definition.cost + ops::put_definition.cost;
  groups[group].scalars += Window::words;
  groups[group].operands += 2;
  const Handle indices =
      find_use(dag_.input(vertex, 0), group,
               viewpoints.through_broadcast(none, shape, dag_.node(vertex).inputs[0]->shape));
  return scatters.emplace_back(Scatter{vertex, group, target, indices});
}

}  // namespace fusewise::kernel
