#include "ops/indexing.hpp"

#include <numeric>
#include <ranges>

#include "fuse/cost_model.hpp"
#include "fuse/rules.hpp"
#include "ops/catalogue.hpp"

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

/// Whether the indices choose whole rows of neighbouring elements.
bool indexes_rows(const IndexedOperand& operand, const Shape& indices) {
  const int bits = operand.memory.bits;
  for (std::size_t axis = 0; axis < indices.size() && bits >= 8 && bits <= 64; ++axis) {
    if (axis != operand.axis && indices[axis] == 1 && operand.shape[axis] > 1 &&
        operand.memory.strides[axis] == 1) {
      return true;
    }
  }
  return false;
}

/// The slice that `index` names and the offset within it, in a loop that reads `shape` through
/// `map`.
std::array<TermId, 2> add_address(Builder& builder, Handle group, Handle vertex,
                                  IndexedOperand operand, TermId index, const Shape& shape,
                                  Handle map) {
  Kernel& kernel = builder.sequence.kernels[group];
  const Layout offsets = operand.offsets();
  const auto [offset, jumps] =
      builder.add_paged_index(group, map, View::broadcast(offsets.shape, shape).of(offsets));
  const Node& node = builder.partition.dag.node(vertex);
  if (!is_complex(node.dtype) && indexes_rows(operand, node.inputs[0].shape())) {
    Operand& added = kernel.loop.operands.back();
    added.indexed_bytes = static_cast<std::uint8_t>(operand.memory.bits / 8);
    added.indexed_alignment = static_cast<std::uint8_t>(
        std::gcd(std::gcd(operand.memory.address / 8, operand.measures()[1]),
                 builder.partition.dag.request.backend.alignment()));
  }
  std::array<TermId, 1 + IndexedOperand::words> inputs{index};
  std::iota(inputs.begin() + 1, inputs.end(), builder.find_words(group, operand));
  if (jumps) {
    inputs[1] =
        builder.add_compute(group, {&ops::row(ops::Code::add).definition, 0, {int64, int64}}, int64,
                            std::array{inputs[1], *jumps});
  }
  return {builder.add_compute(group, {&ops::address_definition, 0, {int64, int64, int64, int64}},
                              uint64, inputs),
          offset};
}

class GatherRules final : public Rules {
  Facts analyze(const Dag& dag, Handle vertex) const override {
    return dag.facts_over(vertex, dag.request.graph.inputs(vertex).first(1),
                          ops::address_definition.cost + ops::fetch_definition.cost);
  }

  /// With one index for each row it is nearly free, unless the row is one of attention's scores, of
  /// which a thread has few. Otherwise a broadcast had better not repeat it.
  void place(Partition& partition, Handle vertex) const override {
    const Shape& indices = partition.dag.node(vertex).inputs[0].shape();
    const bool is_costly =
        indices.back() > 1 || std::ranges::any_of(partition.uses_of[vertex], [&](Handle use) {
          return partition.groups[partition.uses[use].group].is_over_scores();
        });
    if (needs_storing(partition, vertex) || (is_costly && is_worth_hoisting(partition, vertex)))
      partition.store(vertex);
  }

  void expand(Partition& partition, Handle vertex, Handle use) const override {
    const Dag& dag = partition.dag;
    const Handle group = partition.uses[use].group, from = dag.input(vertex, 1);
    const Handle indices = use_indices(partition, vertex, group, partition.uses[use].map,
                                       dag.node(vertex).shape, ops::fetch_definition);
    const Place place = partition.provide_memory(from, partition.groups[group].level);
    partition.uses[use].inputs[0] = indices;
    partition.uses[use].source = append(partition.sources, place);
  }

  TermId build(Builder& builder, Handle vertex, const Use& use) const override {
    const Node& node = builder.partition.dag.node(vertex);
    const Place& source = builder.partition.sources[use.source];
    builder.sequence.kernels[use.group].loop.gathers = true;
    const std::array address =
        add_address(builder, use.group, vertex,
                    {builder.operand_of(Role::gather, source, vertex), source.layout.shape,
                     node.as<Node::Gather>()->axis},
                    builder.input_of(use, vertex, 0, int64), node.shape, use.map);
    return builder.add_compute(use.group, {&ops::fetch_definition, 0, {uint64, int64}},
                               source.dtype, address);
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
  if (!stored ||
      dag.address_of({target.position, target.dtype, target.layout}) != dag.address_of(*stored) ||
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
    const Node& node = partition.dag.node(vertex);
    const Shape& shape = node.inputs[0].shape();
    const Handle zero = partition.dag.input(vertex, 1);
    if (node.as<Node::LastWriter>()->is_sparse) {
      Partition::Scatter& clearing =
          add_scatter(partition, vertex, target, scattering_group(level + 1, shape));
      clearing.values = partition.find_use(zero, clearing.group, none);
    } else {
      partition.request_write(zero, target, level + 1);
    }
    add_scatter(partition, vertex, target, scattering_group(level, shape)).claims = true;
  }
};

}  // namespace

const Rules& rules_for(const Node::Gather& /*kind*/) { return instance<GatherRules>; }
const Rules& rules_for(const Node::Scatter& /*kind*/) { return instance<ScatterRules>; }
const Rules& rules_for(const Node::LastWriter& /*kind*/) { return instance<LastWriterRules>; }

void build_scatter(Builder& builder, const Partition::Scatter& scatter) {
  const auto& [vertex, group, target, indices, values, buffer, claims] = scatter;
  const Dag& dag = builder.partition.dag;
  const auto* put = dag.node(vertex).as<Node::Scatter>();
  const std::size_t axis =
      put != nullptr ? put->axis : dag.node(vertex).as<Node::LastWriter>()->axis;
  const Shape& shape = builder.partition.groups[group].shape;
  const auto [slice, offset] =
      add_address(builder, group, vertex,
                  {builder.operand_of(Role::scatter, target), target.layout.shape, axis},
                  builder.term_of(group, indices, dag.input(vertex, 0), int64), shape, none);
  const TermId position = builder.add_index(group, {shape, row_major_strides(shape), 1});
  if (claims) {
    builder.add_compute(group, {&ops::claim_definition, 0, {uint64, int64, int64}}, uint32,
                        std::array{slice, offset, position});
    return;
  }
  const TermId value = builder.term_of(group, values, dag.input(vertex, 1), target.dtype);
  builder.add_compute(group, {&ops::put_definition, 0, {uint64, int64, target.dtype}}, target.dtype,
                      std::array{slice, offset, value});
  if (target.is_temporary) return;
  const std::span<const Buffer> buffers = dag.request.buffers;
  builder.sequence.distances.push_back(
      {target.position, buffer, buffers[target.position].address - buffers[buffer].address});
}

}  // namespace fusewise::fuse
