// A sort's kernel is one group for the formula of its keys, and one for what uses its results.

#include "fuse/rules.hpp"
#include "kernel/batches.hpp"

namespace fusewise::fuse {
namespace {

/// Stores each result in its temporaries, before any of them is read.
Handle add_storing_group(Partition& partition, Handle vertex,
                         std::span<const std::pair<Place, std::size_t>> stores, bool needs_values) {
  int level = 0;
  for (const auto& [target, result] : stores)
    level = std::max(level, partition.temporaries[target.position].written_at_level);
  const Handle group = append(partition.groups, {level, partition.dag.node(vertex).shape});
  for (const auto& [target, result] : stores) {
    partition.temporaries[target.position].written_at_level = level;
    if (result == 0 || needs_values) partition.add_store(vertex, group, none, target, result);
  }
  return group;
}

class SortRules final : public Rules {
  /// It has an epilogue as a product does.
  Facts analyze(const Dag& dag, Handle vertex) const override {
    return rules_for(Node::Matmul{}).analyze(dag, vertex);
  }

  std::vector<DType> result_dtypes(const Node& node) const override {
    return {node.dtype, node.inputs.size() > 1 ? node.inputs[1].dtype() : uint32};
  }

  /// It needs a plain loop that reads each result where it lies.
  bool fits(const Partition& partition, Handle vertex, const Use& use) const override {
    const Group& group = partition.groups[use.group];
    return use.map == none && group.shape == partition.dag.node(vertex).shape &&
           !group.has_met_product && !group.has_rows() && group.run_axis == none;
  }

  /// Its only use becomes its epilogue. Otherwise it gets a kernel that only stores its results.
  void place(Partition& partition, Handle vertex) const override {
    const Node& node = partition.dag.node(vertex);
    const auto reads_values = [&](Handle use) { return partition.uses[use].reads_later_results; };
    bool needs_values = node.as<Node::Sort>()->summed ||
                        std::ranges::any_of(partition.uses_of[vertex], reads_values);
    Handle group = none;
    if (partition.side_writes(vertex).empty() && has_one_use(partition, vertex) &&
        !needs_storing(partition, vertex)) {
      group = partition.uses[partition.uses_of[vertex].front()].group;
    } else {
      std::vector<std::pair<Place, std::size_t>> stores;
      if (!partition.uses_of[vertex].empty()) {
        for (const DType dtype : result_dtypes(node))
          stores.emplace_back(partition.add_temporary(vertex, dtype, node.shape), stores.size());
      }
      for (const Partition::SideWrite& copy : partition.side_writes(vertex)) {
        stores.emplace_back(copy.target,
                            partition.dag.node(copy.vertex).as<Node::Result>()->position);
        needs_values = needs_values || stores.back().second == 1;
      }
      group = add_storing_group(partition, vertex, stores, needs_values);
    }
    partition.groups[group].has_met_product = true;

    Partition::SortPlan plan{vertex, group, needs_values,
                             append(partition.groups, {.level = partition.groups[group].level,
                                                       .shape = node.inputs[0].shape(),
                                                       .has_met_product = true,
                                                       .feeds_sort = true})};
    plan.keys = partition.find_use(partition.dag.input(vertex, 0), plan.prologue, none);
    if (needs_values && node.inputs.size() > 1)
      plan.values = partition.find_use(partition.dag.input(vertex, 1), plan.prologue, none);
    partition.sorts.push_back(plan);
  }

  void expand(Partition& partition, Handle /*vertex*/, Handle use) const override {
    partition.groups[partition.uses[use].group].operands += Sort::own_ports;
  }

  TermId build(Builder& builder, Handle vertex, const Use& use) const override {
    const std::vector<DType> dtypes = result_dtypes(builder.partition.dag.node(vertex));
    const TermId keys =
        builder.add_term(use.group, {Formula::Kind::product, dtypes[0], 0, Sort::key_port});
    builder.add_term(use.group, {Formula::Kind::product, dtypes[1], 0, Sort::value_port});
    return keys;
  }
};

/// Puts the sorted axis last, and the batch axes in the order that the keys' largest source has.
void arrange_axes(Loop& loop, const Sort& sort, std::size_t sorted_axis) {
  for (std::size_t axis = sorted_axis; axis < loop.inner(); ++axis) swap_axes(loop, axis, axis + 1);
  merge_batches(loop, 1);
  const Operand& leader = *std::ranges::max_element(loop.operands, {}, [&](const Operand& operand) {
    return std::pair(
        std::cmp_greater_equal(&operand - loop.operands.data(), sort.epilogue_operands),
        loop.bytes_of(operand));
  });
  const auto step = [&](std::size_t axis) {
    return leader.strides[axis] == 0 ? max_size : std::abs(leader.strides[axis]);
  };
  for (std::size_t axis = 1; axis < loop.inner(); ++axis) {
    for (std::size_t i = axis; i > 0 && step(i - 1) < step(i); --i) swap_axes(loop, i - 1, i);
  }
}

}  // namespace

const Rules& rules_for(const Node::Sort& /*kind*/) { return instance<SortRules>; }

void build_sort(Builder& builder, const Partition::SortPlan& plan) {
  if (!builder.obstacles.empty()) return;
  const Dag& dag = builder.partition.dag;
  const Node& node = dag.node(plan.vertex);
  const auto [axis, key_bits, order, summed] = *node.as<Node::Sort>();
  Kernel& kernel = builder.sequence.kernels[plan.epilogue];
  Sort& sort = kernel.sort.emplace(Sort{key_bits, order.ties(), node.shape[axis]});
  sort.summed = summed;
  sort.epilogue_operands = kernel.loop.operands.size();
  sort.first_prologue_term = builder.absorb(plan.epilogue, plan.prologue);

  const auto term_of_input = [&](std::size_t i, Handle use) {
    return sort.first_prologue_term +
           builder.term_of(plan.prologue, use, dag.input(plan.vertex, i), node.inputs[i].dtype());
  };
  sort.key_term = term_of_input(0, plan.keys);
  if (plan.values != none) {
    sort.values = Sort::Values::computed;
    sort.value_bits = std::max(bit_width(node.inputs[1].dtype()), 32);
    sort.value_term = term_of_input(1, plan.values);
  } else if (plan.needs_values) {
    sort.values = Sort::Values::positions;
  }

  // The loop and the results may differ in length.
  for (Operand& operand : std::span(kernel.loop.operands).first(sort.epilogue_operands))
    clear_idle_strides(operand, node.shape);
  kernel.loop.extents = node.inputs[0].shape();
  sort.prologue_cost = builder.partition.groups[plan.prologue].cost;
  kernel.loop.cost += sort.prologue_cost;
  arrange_axes(kernel.loop, sort, axis);
}

}  // namespace fusewise::fuse
