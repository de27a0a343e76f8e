#include "fuse/cost_model.hpp"
#include "fuse/rules.hpp"
#include "ops/checks.hpp"

namespace fusewise::fuse {
namespace {

const Node::Compute& compute_of(const Dag& dag, Handle vertex) {
  return *dag.node(vertex).as<Node::Compute>();
}

void store(Partition& partition, Handle vertex) {
  const Node& node = partition.dag.node(vertex);
  const Use& use = partition.uses[partition.uses_of[vertex].front()];
  const Shape& read = partition.groups[use.group].shape;
  if (partition.dag.obstacles[vertex].must_store || partition.dag.facts(vertex).reduction != none ||
      !has_one_use(partition, vertex) || element_count(read) >= element_count(node.shape)) {
    return partition.store(vertex, find_producer(partition, vertex));
  }
  // A lone use of a part of the node needs only that part stored.
  partition.store_part(vertex, partition.uses_of[vertex].front());
}

/// Where the call itself can raise a fault, it does so before it writes to the caller's tensors.
void check_before_writing(Partition& partition, Handle vertex) {
  const Request& request = partition.dag.request;
  if (!request.backend.raises_faults_at_once() || request.callers_outputs == 0) return;
  bool is_needed = false;
  for (const Handle id : partition.uses_of[vertex]) {
    Use& use = partition.uses[id];
    const Group& group = partition.groups[use.group];
    // Attention checks only what it does not mask, and so sees to this itself.
    use.is_checked_already = use.temporary == none && group.level == 0 && !group.attention_part;
    is_needed = is_needed || use.is_checked_already;
  }
  if (!is_needed) return;
  partition.find_use(
      vertex, partition.join_group(scattering_group(1, partition.dag.node(vertex).shape)), none);
}

class ComputeRules final : public Rules {
  Facts analyze(const Dag& dag, Handle vertex) const override {
    return dag.facts_over(vertex, dag.request.graph.inputs(vertex),
                          compute_of(dag, vertex).definition->cost);
  }

  /// A side result is converted by its own store.
  void write(Partition& partition, Handle vertex, const Place& target, int level) const override {
    const Node& node = partition.dag.node(vertex);
    const Handle input = partition.dag.input(vertex, 0);
    const bool is_exact = temporary_dtype(node) == temporary_dtype(partition.dag.node(input));
    if (is_conversion(node) && (is_exact || (node.dtype == target.dtype && is_half(node.dtype))) &&
        is_side_result(
            partition.dag.node(beneath_conversions(partition.dag.request.graph, input)))) {
      return partition.request_write(input, target, level);
    }
    Rules::write(partition, vertex, target, level);
  }

  /// A scatter has no rows. The work on their totals is better done before those are stored.
  bool fits(const Partition& partition, Handle vertex, const Use& use) const override {
    const Dag& dag = partition.dag;
    const Handle reduction = dag.facts(vertex).reduction;
    const bool is_of_totals =
        reduction != none && dag.node(vertex).shape == dag.node(reduction).shape;
    return Rules::fits(partition, vertex, use) &&
           !(is_of_totals && partition.groups[use.group].scatters);
  }

  void place(Partition& partition, Handle vertex) const override {
    if (needs_storing(partition, vertex) || repeats_too_much(partition, vertex))
      store(partition, vertex);
    if (ops::is_check(compute_of(partition.dag, vertex).definition))
      check_before_writing(partition, vertex);
  }

  void expand(Partition& partition, Handle vertex, Handle use) const override {
    partition.groups[partition.uses[use].group].cost +=
        compute_of(partition.dag, vertex).definition->cost;
    Rules::expand(partition, vertex, use);
  }

  TermId build(Builder& builder, Handle vertex, const Use& use) const override {
    const Node& node = builder.partition.dag.node(vertex);
    if (use.is_checked_already) return builder.input_of(use, vertex, 0, node.dtype);
    Term term{
        .kind = Formula::Kind::compute, .dtype = node.dtype, .compute = *node.as<Node::Compute>()};
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      term.inputs[term.arity++] = builder.input_of(use, vertex, i, term.compute.operand_dtypes[i]);
    }
    if (ops::is_check(term.compute.definition)) {
      Kernel& kernel = builder.sequence.kernels[use.group];
      kernel.loop.checks = true;
      if (!kernel.fault_term) kernel.fault_term = builder.add_word(use.group, uint64);
      term.inputs[term.arity++] = *kernel.fault_term;
    }
    return builder.add_term(use.group, term);
  }
};

}  // namespace

const Rules& rules_for(const Node::Compute& /*kind*/) { return instance<ComputeRules>; }

}  // namespace fusewise::fuse
