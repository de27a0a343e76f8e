// Places the nodes that reach memory by themselves: products, gathers and scatters.

#include <algorithm>

#include "ops/indexing.hpp"
#include "plan/backend.hpp"
#include "plan/factors.hpp"
#include "plan/partition.hpp"
#include "plan/window.hpp"

namespace fusewise::plan {

/// A product's only use becomes its epilogue. Otherwise it gets a kernel that only stores the sums.
void Partition::place_product(Handle vertex, bool must_store) {
  const Node& node = dag_.node(vertex);
  const FactorFormat format = backend_of(request_.device)
                                  .factor_format({{node.inputs[0]->dtype, node.inputs[1]->dtype}},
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

Partition::Source Partition::provide_factor(Handle product, Side side, const FactorFormat& format,
                                            int level) {
  const auto [stored, padded, packed] = place_factor(request_, dag_, product, side, format);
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

  const std::optional<Stored> stored = find_stored(request_, dag_, dag_.input(vertex, 1));
  const Source place =
      stored ? Source{stored->leaf, none, stored->layout}
             : provide_copy(vertex, 1, temporary_dtype(source), source.shape,
                            {source.shape, row_major_strides(source.shape)}, groups[group].level);
  uses[use].inputs = {found, append(sources, place)};
}

/// Does nothing unless `target` is the very memory that the node puts its values in.
bool Partition::scatter_in_place(Handle vertex, const Target& target) {
  const Node& node = dag_.node(vertex);
  const std::optional<Stored> stored = find_stored(request_, dag_, dag_.input(vertex, 2));
  if (!stored || target.is_temporary || target.dtype != node.dtype) return false;
  const std::optional<BitAddress> output = request_.destinations[target.position].address;
  if (!output || *output + target.layout.offset * traits(node.dtype).bits != stored->address ||
      target.layout.shape != node.shape ||
      !same_strides(node.shape, target.layout.strides, stored->layout.strides)) {
    return false;
  }
  Scatter& scatter = add_scatter(vertex, target, 0, node.inputs[1]->shape);
  scatter.values = find_use(dag_.input(vertex, 1), scatter.group, none);
  scatter.leaf = stored->leaf;
  return true;
}

void Partition::write_winners(Handle vertex, const Target& target, int level) {
  const Node& node = dag_.node(vertex);
  temporaries[target.position].written_at_level = level + 1;
  request_write(none, node.inputs[1], target, level + 1);
  add_scatter(vertex, target, level, node.inputs[0]->shape);
}

Partition::Scatter& Partition::add_scatter(Handle vertex, const Target& target, int level,
                                           const Shape& shape) {
  const Handle group = join_group(
      {.level = level, .shape = shape, .next = none, .has_met_product = true, .scatters = true},
      none);
  groups[group].cost += ops::address_definition.cost + ops::put_definition.cost;
  groups[group].scalars += Window::words;
  groups[group].operands += 2;
  const Handle indices =
      find_use(dag_.input(vertex, 0), group,
               viewpoints.through_broadcast(none, shape, dag_.node(vertex).inputs[0]->shape));
  return scatters.emplace_back(Scatter{vertex, group, target, indices});
}

}  // namespace fusewise::plan
