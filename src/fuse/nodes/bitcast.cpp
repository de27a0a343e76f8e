#include "fuse/rules.hpp"

namespace fusewise::fuse {
namespace {

/// It loads its input's memory as another dtype. An input that is not laid out for that is copied.
class BitcastRules final : public Rules {
  Facts analyze(const Dag& /*dag*/, Handle /*vertex*/) const override { return {}; }

  /// A formula packs its narrow results straight into the target.
  void write(Partition& partition, Handle vertex, const Place& target, int level) const override {
    const Node& node = partition.dag.node(vertex);
    const DType narrow = node.inputs[0].dtype();
    const bool packs = target.dtype == node.dtype && target.layout.shape == node.shape &&
                       bit_width(narrow) < bit_width(node.dtype) &&
                       !partition.dag.find_stored(vertex);
    const std::optional<Layout> layout =
        packs ? bitcast_layout(target.layout, node.dtype, narrow, 0) : std::nullopt;
    if (!layout) return Rules::write(partition, vertex, target, level);
    partition.request_write(partition.dag.input(vertex, 0),
                            {target.is_temporary, target.position, narrow, *layout}, level);
  }

  void place(Partition& partition, Handle vertex) const override {
    const Obstacle& obstacle = partition.dag.obstacles[vertex];
    if (obstacle.must_store) partition.store(vertex);
  }

  void expand(Partition& partition, Handle vertex, Handle use) const override {
    const Dag& dag = partition.dag;
    Group& group = partition.groups[partition.uses[use].group];
    ++group.operands;
    if (const std::optional<Stored> stored = dag.find_stored(vertex)) {
      partition.uses[use].source =
          append(partition.sources, {false, stored->buffer, stored->dtype, stored->layout});
      return;
    }
    const Node &node = dag.node(vertex), &input = dag.node(dag.input(vertex, 0));
    Place copy = partition.provide_copy(dag.input(vertex, 0), input.dtype, input.shape,
                                        {input.shape, row_major_strides(input.shape)}, group.level);
    copy.dtype = node.dtype;
    copy.layout = {node.shape, row_major_strides(node.shape)};
    partition.uses[use].source = append(partition.sources, copy);
  }

  TermId build(Builder& builder, Handle vertex, const Use& use) const override {
    return builder.add_load(use, builder.partition.sources[use.source], vertex);
  }
};

}  // namespace

std::optional<Layout> bitcast_layout(Layout layout, DType from, DType to, BitAddress base) {
  const int old_bits = bit_width(from), new_bits = bit_width(to);
  const auto convert = [&](std::int64_t& count) {
    const bool is_whole = count * old_bits % new_bits == 0;
    count = count * old_bits / new_bits;
    return is_whole;
  };
  bool fits = (layout.strides.back() == 1 || layout.shape.back() == 1) && base % new_bits == 0 &&
              convert(layout.offset) && convert(layout.shape.back());
  for (std::size_t axis = 0; axis + 1 < layout.shape.size(); ++axis)
    fits = (convert(layout.strides[axis]) || layout.shape[axis] == 1) && fits;
  layout.strides.back() = 1;
  return fits ? std::optional(layout) : std::nullopt;
}

const Rules& rules_for(const Node::Bitcast& /*kind*/) { return instance<BitcastRules>; }

}  // namespace fusewise::fuse
