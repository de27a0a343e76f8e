#include "fuse/cost_model.hpp"

#include "fuse/rules.hpp"

namespace fusewise::fuse {

bool repeats_too_much(const Partition& partition, Handle vertex) {
  // How much repeated work a temporary must save.
  constexpr int max_cost_shared_by_kernels = 4, max_cost_of_repeats = 96, max_repeats = 16;
  constexpr std::int64_t min_size_to_store_broadcast = 1 << 16;

  Handle first_group = none;
  bool spans_kernels = false, feeds_rows = false;
  int count = 0;
  std::int64_t evaluations = 0;
  for (const Handle id : partition.uses_of[vertex]) {
    const Use& use = partition.uses[id];
    if (use.access != RowAccess::many_elements) continue;
    if (first_group == none) first_group = use.group;
    spans_kernels = spans_kernels || use.group != first_group;
    feeds_rows = feeds_rows || partition.groups[use.group].axis;
    evaluations =
        std::min(evaluations + element_count(partition.groups[use.group].shape), max_size);
    ++count;
  }
  const Shape& shape = partition.dag.node(vertex).shape;
  const Facts& facts = partition.dag.facts(vertex);
  if (count > max_repeats) return true;
  if (evaluations <= element_count(shape)) return false;
  // The kernel that stores a reduction can as well store what follows from it.
  if (facts.reduction != none && shape != partition.dag.rows(facts.reduction).shape) return true;
  // What a reduction reads is computed again, which saves it a pass over memory.
  const bool is_recomputed = feeds_rows && facts.product == none;
  if (spans_kernels && !is_recomputed && facts.cost > max_cost_shared_by_kernels) return true;
  return count * facts.cost > max_cost_of_repeats &&
         (count > 1 || evaluations >= min_size_to_store_broadcast);
}

Handle find_producer(const Partition& partition, Handle vertex) {
  if (has_one_use(partition, vertex)) return none;
  Handle producer = none;
  int highest = -1;
  for (const Handle id : partition.uses_of[vertex]) {
    const int level = partition.groups[partition.uses[id].group].level;
    if (level >= highest) producer = level > highest ? id : none;
    highest = std::max(highest, level);
  }
  if (producer == none) return none;
  const Use& use = partition.uses[producer];
  const bool reads_all = use.map == none || use.access == RowAccess::own_element;
  return reads_all && rules_of(partition.dag.node(vertex)).fits(partition, vertex, use) ? producer
                                                                                        : none;
}

}  // namespace fusewise::fuse
