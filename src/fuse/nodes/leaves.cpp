#include "fuse/rules.hpp"

namespace fusewise::fuse {
namespace {

class LeafRules : public Rules {
  bool fits(const Partition&, Handle, const Use&) const final { return true; }
};

class ParameterRules final : public LeafRules {
  /// If an output overwrites it, a few small reads need only their own elements copied.
  void place(Partition& partition, Handle vertex) const override {
    const Obstacle& obstacle = partition.dag.obstacles[vertex];
    if (!obstacle.must_store) return;
    const std::vector<Handle> uses(partition.uses_of[vertex].begin(),
                                   partition.uses_of[vertex].end());
    std::int64_t room = element_count(partition.dag.node(vertex).shape) / 2;
    for (const Handle use : uses) {
      const Group& group = partition.groups[partition.uses[use].group];
      room -= element_count(group.shape);
      if (room < 0 || group.has_rows() || obstacle.inner_axis != none ||
          partition.maps.count_reshapes(partition.uses[use].map) > 0)
        return partition.store(vertex);
    }
    for (const Handle use : uses) partition.store_part(vertex, use);
  }

  TermId build(Builder& builder, Handle vertex, const Use& use) const override {
    const Dag& dag = builder.partition.dag;
    const auto [buffer, dtype, layout] = dag.find_stored(vertex).value();
    return builder.add_load(use, {false, buffer, dtype, layout}, vertex);
  }
};

class IndexRules final : public LeafRules {
  TermId build(Builder& builder, Handle vertex, const Use& use) const override {
    const Node& node = builder.partition.dag.node(vertex);
    const Layout layout =
        builder.locate(use.group, use.map, {node.shape, row_major_strides(node.shape)});
    return builder.add_index(use.group, layout, node.as<Node::Index>()->block);
  }
};

}  // namespace

const Rules& rules_for(const Node::Parameter& /*kind*/) { return instance<ParameterRules>; }
const Rules& rules_for(const Node::Index& /*kind*/) { return instance<IndexRules>; }

}  // namespace fusewise::fuse
