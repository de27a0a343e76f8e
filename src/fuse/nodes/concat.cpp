#include "fuse/rules.hpp"

namespace fusewise::fuse {
namespace {

class ConcatRules final : public PiecewiseRules {
  Facts analyze(const Dag& dag, Handle vertex) const override {
    Facts facts = Rules::analyze(dag, vertex);
    facts.reduction = none;
    return facts;
  }

  void write(Partition& partition, Handle vertex, const Place& target, int level) const override {
    const Node& node = partition.dag.node(vertex);
    if (target.layout.shape != node.shape) return Rules::write(partition, vertex, target, level);
    const std::size_t axis = node.as<Node::Concat>()->axis;
    Place part = target;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      part.layout.shape = node.inputs[i].shape();
      partition.request_write(partition.dag.input(vertex, i), part, level);
      part.layout.offset += part.layout.shape[axis] * part.layout.strides[axis];
    }
  }
};

}  // namespace

const Rules& rules_for(const Node::Concat& /*kind*/) { return instance<ConcatRules>; }

}  // namespace fusewise::fuse
