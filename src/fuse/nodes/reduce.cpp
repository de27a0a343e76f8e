#include "fuse/cost_model.hpp"
#include "fuse/rules.hpp"
#include "ops/rescaling.hpp"

namespace fusewise::fuse {
namespace {

bool is_ragged(const Node& reduce) {
  return node_of(reduce.inputs[0]).applies(ops::truncate_definition);
}

class ReduceRules final : public Rules {
  /// It is computed once or else stored, so nothing above it repeats what lies beneath.
  Facts analyze(const Dag& /*dag*/, Handle vertex) const override {
    return {.cost = 1, .reduction = vertex};
  }

  std::vector<DType> result_dtypes(const Node& node) const override {
    std::vector<DType> dtypes;
    dtypes.reserve(node.inputs.size());
    for (const Expr& input : node.inputs) dtypes.push_back(traits(input.dtype()).compute);
    return dtypes;
  }

  /// It needs a group with its own rows.
  bool fits(const Partition& partition, Handle vertex, const Use& use) const override {
    const Group& group = partition.groups[use.group];
    const Rows rows = partition.dag.rows(vertex);
    // A ragged input is far too large to store, so it must find room too.
    const bool is_half_empty = 3 * group.operands < max_operands && 2 * group.cost < max_cost &&
                               2 * group.scalars < max_scalars;
    return (is_ragged(partition.dag.node(vertex)) ? is_half_empty && group.reductions == 0
                                                  : has_room(partition.dag, group)) &&
           use.access == RowAccess::own_element && group.axes == rows.axes &&
           group.shape == rows.shape && group.reductions < max_reductions;
  }

  void place(Partition& partition, Handle vertex) const override {
    if (needs_storing(partition, vertex) || !has_one_use(partition, vertex)) {
      partition.store(vertex, find_producer(partition, vertex));
    }
  }

  void expand(Partition& partition, Handle vertex, Handle use) const override {
    vertex = partition.dag.rows(vertex).first_step;
    const Node& node = partition.dag.node(vertex);
    Group& group = partition.groups[partition.uses[use].group];
    ++group.cost;
    group.is_ragged = group.is_ragged || is_ragged(node);
    // A fallback's reductions are in passes of their own.
    if (group.reductions == 0 || !node_of(node.inputs[0]).applies(ops::if_needed_definition))
      ++group.reductions;
    // A kernel skips the padding only if it has no other reduction.
    if (group.is_ragged) group.reductions = max_reductions;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) partition.use_input(vertex, use, i, none);
  }

  TermId build(Builder& builder, Handle vertex, const Use& use) const override {
    vertex = builder.partition.dag.rows(vertex).first_step;
    const Node& node = builder.partition.dag.node(vertex);
    Term term{.kind = Formula::Kind::reduce,
              .dtype = node.dtype,
              .reducer = node.as<Node::Reduce>()->reducer};
    for (const Expr& input : node.inputs) {
      term.inputs[term.arity] = builder.input_of(use, vertex, term.arity, input.dtype());
      ++term.arity;
    }
    Loop& loop = builder.sequence.kernels[use.group].loop;
    loop.is_ordered = loop.is_ordered || ops::is_ordered(term.reducer, term.dtype);
    const TermId first = builder.add_term(use.group, term);
    while (++term.position < term.arity) {
      term.dtype = node.inputs[term.position].dtype();
      builder.add_term(use.group, term);
    }
    return first;
  }
};

/// It is a store of a row program, which may be one that reduces the rows too.
class PartialSumsRules final : public PiecewiseRules {
  Facts analyze(const Dag& /*dag*/, Handle /*vertex*/) const override { return {}; }

  void write(Partition& partition, Handle vertex, const Place& target, int level) const override {
    const Handle input = partition.dag.input(vertex, 0);
    const Shape& shape = partition.dag.node(input).shape;
    const Handle group =
        partition.join_group({.level = level,
                              .shape = shape,
                              .follows = partition.dag.facts(input).product,
                              .axes = {std::ssize(shape) - 1},
                              .sums = *partition.dag.node(vertex).as<Node::PartialSums>(),
                              .summed_row_bytes = shape.back() * traits(target.dtype).bits / 8},
                             input);
    Place each_row = target;
    each_row.layout.shape = shape;
    partition.add_store(input, group, none, each_row);
    partition.stores.back().is_summed = true;
  }
};

class ResultRules final : public Rules {
  /// A sort fills the copies that gathers read, whichever levels those are at.
  void write(Partition& partition, Handle vertex, const Place& target, int level) const override {
    const Handle input = partition.dag.input(vertex, 0);
    if (partition.dag.node(input).as<Node::Sort>() == nullptr || !target.is_temporary ||
        partition.temporaries[target.position].source != vertex ||
        target.layout.shape != partition.dag.node(vertex).shape) {
      return Rules::write(partition, vertex, target, level);
    }
    partition.request_side_write(input, {vertex, target, level});
  }

  void expand(Partition& partition, Handle vertex, Handle use) const override {
    Rules::expand(partition, vertex, use);
    if (partition.dag.node(vertex).as<Node::Result>()->position > 0)
      partition.uses[partition.uses[use].inputs[0]].reads_later_results = true;
  }

  TermId build(Builder& builder, Handle vertex, const Use& use) const override {
    const Node& node = builder.partition.dag.node(vertex);
    return builder.input_of(use, vertex, 0, node.dtype) + node.as<Node::Result>()->position;
  }
};

}  // namespace

const Rules& rules_for(const Node::Reduce& /*kind*/) { return instance<ReduceRules>; }
const Rules& rules_for(const Node::PartialSums& /*kind*/) { return instance<PartialSumsRules>; }
const Rules& rules_for(const Node::Result& /*kind*/) { return instance<ResultRules>; }

}  // namespace fusewise::fuse
