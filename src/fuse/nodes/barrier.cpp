#include "fuse/rules.hpp"

namespace fusewise::fuse {
namespace {

class BarrierRules final : public PiecewiseRules {
  Facts analyze(const Dag& /*dag*/, Handle /*vertex*/) const override { return {}; }

  void write(Partition& partition, Handle vertex, const Place& target, int level) const override {
    partition.request_write(partition.dag.input(vertex, 0), target, level);
  }
};

}  // namespace

const Rules& rules_for(const Node::Barrier& /*kind*/) { return instance<BarrierRules>; }

}  // namespace fusewise::fuse
