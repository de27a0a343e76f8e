// A scan is computed in the kernel of its only use, whose work is then its epilogue.

#include "fuse/cost_model.hpp"
#include "fuse/rules.hpp"
#include "ops/catalogue.hpp"

namespace fusewise::fuse {
namespace {

constexpr int max_scans = 4;

/// Absent unless one axis of the group goes through the scan from its start, in either direction.
std::optional<ScanAxis> find_axis(const Partition& partition, Handle vertex, const Use& use) {
  const Node& node = partition.dag.node(vertex);
  const Shape& shape = partition.groups[use.group].shape;
  Layout position{node.shape, Strides::filled(node.shape.size(), 0)};
  position.strides[node.as<Node::Scan>()->axis] = 1;
  if (element_count(shape) > element_count(node.shape) ||
      partition.maps.locate(use.map, position) != none) {
    return {};
  }
  std::optional<ScanAxis> found;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t step = position.strides[axis];
    if (step == 0 || shape[axis] == 1) continue;
    if (found || std::abs(step) != 1 || position.offset != (step < 0 ? shape[axis] - 1 : 0))
      return {};
    found = {axis, step < 0};
  }
  return found;
}

class ScanRules final : public Rules {
  /// It has an epilogue as a product does.
  Facts analyze(const Dag& dag, Handle vertex) const override {
    return rules_for(Node::Matmul{}).analyze(dag, vertex);
  }

  bool fits(const Partition& partition, Handle vertex, const Use& use) const override {
    const Group& group = partition.groups[use.group];
    const std::optional<ScanAxis> axis = find_axis(partition, vertex, use);
    if (!axis || !has_room(partition.dag, group)) return false;
    if (group.scan) return group.scan == axis && group.scans_left > 0;
    return !group.has_met_product && !group.has_rows() && group.run_axis == none;
  }

  void place(Partition& partition, Handle vertex) const override {
    if (has_one_use(partition, vertex) && !needs_storing(partition, vertex)) return;
    const Node& node = partition.dag.node(vertex);
    const Place target = partition.add_temporary(vertex, temporary_dtype(node), node.shape);
    const int level = partition.temporaries.back().written_at_level;
    partition.add_store(vertex, append(partition.groups, {level, node.shape}), none, target);
  }

  void expand(Partition& partition, Handle vertex, Handle use) const override {
    const Dag& dag = partition.dag;
    Group& group = partition.groups[partition.uses[use].group];
    if (!group.scan) group.scans_left = max_scans;
    // A scan beneath this one would need a pass of its own.
    group.scans_left = dag.facts(dag.input(vertex, 0)).product == none ? group.scans_left - 1 : 0;
    group.scan = find_axis(partition, vertex, partition.uses[use]);
    group.has_met_product = true;
    const bool is_cheap = dag.node(vertex).as<Node::Scan>()->reducer != ops::Reducer::logaddexp;
    group.cost += 3 * ops::row(is_cheap ? ops::Code::add : ops::Code::logaddexp).definition.cost;
    Rules::expand(partition, vertex, use);
  }

  TermId build(Builder& builder, Handle vertex, const Use& use) const override {
    const Node& node = builder.partition.dag.node(vertex);
    return builder.add_term(use.group, {.kind = Formula::Kind::reduce,
                                        .dtype = node.dtype,
                                        .arity = 1,
                                        .inputs = {builder.input_of(use, vertex, 0, node.dtype)},
                                        .reducer = node.as<Node::Scan>()->reducer});
  }
};

}  // namespace

const Rules& rules_for(const Node::Scan& /*kind*/) { return instance<ScanRules>; }

}  // namespace fusewise::fuse
