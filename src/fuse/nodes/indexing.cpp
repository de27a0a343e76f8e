#include "ops/indexing.hpp"

#include <ranges>

#include "fuse/rules.hpp"

namespace fusewise::fuse {
namespace {

/// Counts an indexed access against a group, and returns the group's use of the indices.
Handle use_indices(Partition& partition, Handle vertex, Handle group, Handle map,
                   const Shape& shape, const ops::Definition& access) {
  partition.groups[group].cost += ops::address_definition.cost + access.cost;
  partition.groups[group].scalars += IndexedOperand::words;
  ++partition.groups[group].operands;
  const Handle indices = partition.dag.input(vertex, 0);
  return partition.find_use(
      indices, group,
      partition.maps.through_broadcast(map, shape, partition.dag.node(indices).shape));
}

Partition::Scatter& add_scatter(Partition& partition, Handle vertex, const Place& target,
                                const Group& wanted) {
  const Handle group = partition.join_group(wanted);
  ++partition.groups[group].operands;
  const Handle indices =
      use_indices(partition, vertex, group, none, wanted.shape, ops::put_definition);
  return partition.scatters.emplace_back(Partition::Scatter{vertex, group, target, indices});
}

/// The address that `index` names, in a loop that reads `shape` through `map`.
TermId add_address(Builder& builder, Handle group, IndexedOperand operand, TermId index,
                   const Shape& shape, Handle map) {
  Kernel& kernel = builder.sequence.kernels[group];
  operand.first_word = kernel.scalar_words;
  const Layout lines = kernel.indexed.emplace_back(operand).lines();
  std::array<TermId, 2 + IndexedOperand::words> inputs{
      index,
      builder.add_index(group, builder.locate(map, View::broadcast(lines.shape, shape).of(lines)))};
  for (TermId& word : std::span(inputs).subspan(2)) word = builder.add_word(group, int64);
  return builder.add_compute(
      group, {&ops::address_definition, 0, {int64, int64, int64, int64, int64, int64}}, uint64,
      inputs);
}

class GatherRules final : public Rules {
  Facts analyze(const Dag& dag, Handle vertex) const override {
    return dag.facts_over(vertex, dag.request.graph.inputs(vertex).first(1),
                          ops::address_definition.cost + ops::fetch_definition.cost);
  }

  void expand(Partition& partition, Handle vertex, Handle use) const override {
    const Dag& dag = partition.dag;
    const Handle group = partition.uses[use].group, from = dag.input(vertex, 1);
    const Handle indices = use_indices(partition, vertex, group, partition.uses[use].map,
                                       dag.node(vertex).shape, ops::fetch_definition);
    const Node& source = dag.node(from);
    const std::optional<Stored> stored = dag.find_stored(from);
    const Place place =
        stored ? Place{false, stored->buffer, source.dtype, stored->layout}
               : partition.provide_copy(from, temporary_dtype(source), source.shape,
                                        {source.shape, row_major_strides(source.shape)},
                                        partition.groups[group].level);
    partition.uses[use].inputs[0] = indices;
    partition.uses[use].source = append(partition.sources, place);
  }

  TermId build(Builder& builder, Handle vertex, const Use& use) const override {
    const Node& node = builder.partition.dag.node(vertex);
    const Place& source = builder.partition.sources[use.source];
    const TermId address =
        add_address(builder, use.group,
                    {builder.operand_of(Role::gather, source, vertex), source.layout.shape,
                     node.as<Node::Gather>()->axis},
                    builder.input_of(use, vertex, 0, int64), node.shape, use.map);
    return builder.add_compute(use.group, {&ops::fetch_definition, 0, {uint64}}, source.dtype,
                               {&address, 1});
  }
};

/// Does nothing unless `target` is the very memory that a chain of puts starts from.
bool scatter_in_place(Partition& partition, Handle vertex, Place target) {
  const Dag& dag = partition.dag;
  if (target.is_temporary || target.position >= output_buffer(dag.request.given) ||
      target.dtype != dag.node(vertex).dtype)
    return false;

  std::vector<std::pair<Handle, Place>> chain;
  std::optional<Stored> stored;
  while (target.layout.shape == dag.node(vertex).shape && !(stored = dag.find_stored(vertex))) {
    const Node& node = dag.node(vertex);
    if (node.as<Node::Scatter>() != nullptr) {
      chain.emplace_back(vertex, target);
      vertex = dag.input(vertex, 2);
      continue;
    }
    if (node.as<Node::Reshape>() == nullptr) return false;
    const std::optional<Layout> layout = try_reshape(target.layout, node.inputs[0].shape());
    if (!layout) return false;
    target.layout = *layout;
    vertex = dag.input(vertex, 0);
  }
  if (!stored || dag.address_of({target.position, target.layout}) != dag.address_of(*stored) ||
      !same_strides(target.layout.shape, target.layout.strides, stored->layout.strides)) {
    return false;
  }
  for (int turn = 0; const auto& [put, places] : std::views::reverse(chain)) {
    const Handle values = dag.input(put, 1);
    Partition::Scatter& scatter =
        add_scatter(partition, put, places, scattering_group(0, dag.node(values).shape, turn++));
    scatter.values = partition.find_use(values, scatter.group, none);
    scatter.buffer = stored->buffer;
  }
  return true;
}

/// Unless it is written in place, it is its last input.
class ScatterRules final : public Rules {
  static constexpr std::size_t result = 3;

  Facts analyze(const Dag& dag, Handle vertex) const override {
    return dag.facts(dag.input(vertex, result));
  }

  void write(Partition& partition, Handle vertex, const Place& target, int level) const override {
    if (!scatter_in_place(partition, vertex, target))
      Rules::write(partition, vertex, target, level);
  }

  void expand(Partition& partition, Handle vertex, Handle use) const override {
    partition.use_input(vertex, use, result, partition.uses[use].map);
  }

  TermId build(Builder& builder, Handle vertex, const Use& use) const override {
    return builder.input_of(use, vertex, result, builder.partition.dag.node(vertex).dtype);
  }
};

class LastWriterRules final : public PiecewiseRules {
  Facts analyze(const Dag& /*dag*/, Handle /*vertex*/) const override { return {}; }

  /// One kernel clears the temporary, and the next scatters into it.
  void write(Partition& partition, Handle vertex, const Place& target, int level) const override {
    partition.temporaries[target.position].written_at_level = level + 1;
    partition.request_write(partition.dag.input(vertex, 1), target, level + 1);
    add_scatter(partition, vertex, target,
                scattering_group(level, partition.dag.node(vertex).inputs[0].shape()));
  }
};

}  // namespace

const Rules& rules_for(const Node::Gather& /*kind*/) { return instance<GatherRules>; }
const Rules& rules_for(const Node::Scatter& /*kind*/) { return instance<ScatterRules>; }
const Rules& rules_for(const Node::LastWriter& /*kind*/) { return instance<LastWriterRules>; }

void build_scatter(Builder& builder, const Partition::Scatter& scatter) {
  const auto& [vertex, group, target, indices, values, buffer] = scatter;
  const Dag& dag = builder.partition.dag;
  const auto* put = dag.node(vertex).as<Node::Scatter>();
  const std::size_t axis =
      put != nullptr ? put->axis : dag.node(vertex).as<Node::LastWriter>()->axis;
  const Shape& shape = builder.partition.groups[group].shape;
  const TermId address = add_address(
      builder, group, {builder.operand_of(Role::scatter, target), target.layout.shape, axis},
      builder.term_of(group, indices, dag.input(vertex, 0), int64), shape, none);
  const TermId position = builder.add_index(group, {shape, row_major_strides(shape), 1});
  if (put == nullptr) {
    builder.add_compute(group, {&ops::claim_definition, 0, {uint64, int64}}, uint32,
                        std::array{address, position});
    return;
  }
  const TermId value = builder.term_of(group, values, dag.input(vertex, 1), target.dtype);
  builder.add_compute(group, {&ops::put_definition, 0, {uint64, target.dtype, int64}}, target.dtype,
                      std::array{address, value, position});
  const std::span<const Buffer> buffers = dag.request.buffers;
  builder.sequence.distances.push_back(
      {target.position, buffer, buffers[target.position].address - buffers[buffer].address});
}

}  // namespace fusewise::fuse
