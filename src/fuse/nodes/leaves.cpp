#include "fuse/rules.hpp"

namespace fusewise::fuse {
namespace {

class LeafRules : public Rules {
  bool fits(const Partition&, Handle, const Use&) const final { return true; }
};

class ParameterRules final : public LeafRules {
  TermId build(Builder& builder, Handle vertex, const Use& use) const override {
    const Dag& dag = builder.partition.dag;
    const auto [buffer, layout] = dag.find_stored(vertex).value();
    return builder.add_load(use, {false, buffer, dag.node(vertex).dtype, layout}, vertex);
  }
};

class IndexRules final : public LeafRules {
  TermId build(Builder& builder, Handle vertex, const Use& use) const override {
    const Node& node = builder.partition.dag.node(vertex);
    const Layout layout = builder.locate(use.map, {node.shape, row_major_strides(node.shape)});
    return builder.add_index(use.group, layout, node.as<Node::Index>()->block);
  }
};

}  // namespace

const Rules& rules_for(const Node::Parameter& /*kind*/) { return instance<ParameterRules>; }
const Rules& rules_for(const Node::Index& /*kind*/) { return instance<IndexRules>; }

}  // namespace fusewise::fuse
