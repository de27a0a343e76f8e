#include "fuse/rules.hpp"

#include "core/fail.hpp"
#include "fuse/cost_model.hpp"

namespace fusewise::fuse {

const Rules& rules_of(const Node& node) {
  return *std::visit(
      Overloaded{[](const auto& kind) { return &rules_for(kind); },
                 // Like a scalar parameter, it is an argument of its kernels.
                 [](const Scalar&) { return &rules_for(Node::Parameter{}); },
                 [&]<OneOf<Node::TensorInput, Node::Composite> Kind>(const Kind&) -> const Rules* {
                   fail<Error>("internal error: the passes left a {} in the graph.", name_of(node));
                 }},
      node.kind);
}

Facts Rules::analyze(const Dag& dag, Handle vertex) const {
  return dag.facts_over(vertex, dag.request.graph.inputs(vertex), 0);
}

void Rules::write(Partition& partition, Handle vertex, const Place& target, int level) const {
  const Shape& shape = target.layout.shape;
  const Handle map =
      partition.maps.through_broadcast(none, shape, partition.dag.node(vertex).shape);
  const Obstacle& obstacle = partition.dag.obstacles[vertex];
  if (!target.is_temporary) level = std::max(level, obstacle.level);
  // A copy of a temporary needs no rows.
  const bool is_copy = obstacle.must_store && !target.is_temporary;
  if (!obstacle.must_store && partition.add_store_to_epilogue(vertex, target, level)) return;
  partition.add_store(vertex,
                      is_copy ? partition.join_group({level, shape}, vertex)
                              : partition.group_for(level, shape, vertex),
                      map, target);
}

bool Rules::fits(const Partition& partition, Handle /*vertex*/, const Use& use) const {
  return has_room(partition.dag, partition.groups[use.group]);
}

bool Rules::needs_storing(const Partition& partition, Handle vertex) const {
  return partition.dag.obstacles[vertex].must_store ||
         !std::ranges::all_of(partition.uses_of[vertex], [&](Handle use) {
           return fits(partition, vertex, partition.uses[use]);
         });
}

void Rules::place(Partition& partition, Handle vertex) const {
  if (needs_storing(partition, vertex)) partition.store(vertex);
}

void Rules::expand(Partition& partition, Handle vertex, Handle use) const {
  const Node& node = partition.dag.node(vertex);
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const bool is_scalar = partition.dag.is_scalar_argument(partition.dag.input(vertex, i));
    partition.use_input(vertex, use, i,
                        is_scalar
                            ? none
                            : partition.maps.through_broadcast(partition.uses[use].map, node.shape,
                                                               node.inputs[i].shape()));
  }
}

void PiecewiseRules::place(Partition& partition, Handle vertex) const {
  const Node& node = partition.dag.node(vertex);
  const Place target = partition.add_temporary(vertex, temporary_dtype(node), node.shape);
  write(partition, vertex, target, partition.temporaries.back().written_at_level);
}

}  // namespace fusewise::fuse
