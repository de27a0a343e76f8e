#include "fuse/cost_model.hpp"

#include "fuse/rules.hpp"

namespace fusewise::fuse {

namespace {

/// Whether it has a value for each pair of two sets, and so would take far more memory than they
/// do.
bool is_of_all_pairs(const Facts& facts, const Shape& shape) {
  constexpr std::int64_t min_reuse = 64, min_size = 1 << 24;
  return facts.product == none && element_count(shape) >= min_size &&
         facts.largest_source < element_count(shape) / min_reuse;
}

/// Whether attention reads it for each query and key, or a ragged row at each element. Storing it
/// would take many times the memory of the operands.
bool is_too_large_to_store(const Partition& partition, Handle vertex) {
  const Facts& facts = partition.dag.facts(vertex);
  return facts.reduction == none && std::ranges::any_of(partition.uses_of[vertex], [&](Handle use) {
           const Group& group = partition.groups[partition.uses[use].group];
           if (group.is_ragged) return partition.uses[use].access == RowAccess::many_elements;
           return group.is_over_scores() &&
                  element_count(partition.dag.node(vertex).shape) >=
                      group.shape[group.shape.size() - 2] * group.shape.back();
         });
}

/// Whether attention alone reads it, as a cache that holds both keys and values.
bool is_only_in_attention(const Partition& partition, Handle vertex) {
  return std::ranges::all_of(partition.uses_of[vertex], [&](Handle use) {
    const std::optional<Part> part = partition.groups[partition.uses[use].group].attention_part;
    return part == Part::key || part == Part::value;
  });
}

/// Whether `count` kernels had better each compute a large vertex than pass it through memory.
/// `Facts::cost` counts a shared step each time, which in a gradient is many times too often.
bool is_quicker_to_repeat(const Dag& dag, Handle vertex, int count) {
  constexpr double operations_per_byte = 8;
  constexpr std::size_t max_steps = 96;
  const Node& root = dag.node(vertex);
  const auto size = static_cast<double>(element_count(root.shape));
  double bytes = 0;
  std::vector<Handle> steps{vertex};
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (steps.size() > max_steps) return false;
    const Node& node = dag.node(steps[i]);
    const double share = std::min(static_cast<double>(element_count(node.shape)) / size, 1.0);
    const auto* compute = node.as<Node::Compute>();
    if (node.as<Node::Index>() != nullptr) continue;
    if (share < 0.25 || dag.find_stored(steps[i]) || dag.obstacles[steps[i]].must_store ||
        !(compute || node.as_view() || node.as<Node::Reshape>())) {
      bytes += share * bit_width(temporary_dtype(node)) / 8;
      continue;
    }
    if (compute != nullptr) bytes += compute->definition->cost / operations_per_byte;
    for (const Handle input : dag.request.graph.inputs(steps[i])) {
      if (std::ranges::count(steps, input) == 0) steps.push_back(input);
    }
  }
  return (count - 1) * bytes < count * bit_width(temporary_dtype(root)) / 8.0;
}

}  // namespace

bool is_worth_hoisting(const Partition& partition, Handle vertex) {
  constexpr int min_cost = 10, min_repeats = 4;
  // A kernel computes what stands still in its innermost loop about once for this many positions.
  constexpr std::int64_t positions_per_thread = 16;
  const Facts& facts = partition.dag.facts(vertex);
  if (facts.cost < min_cost || facts.reduction != none || facts.product != none ||
      is_too_large_to_store(partition, vertex)) {
    return false;
  }
  const Shape& shape = partition.dag.node(vertex).shape;
  std::int64_t most = 0;
  for (const Handle id : partition.uses_of[vertex]) {
    const Use& use = partition.uses[id];
    const std::int64_t size = element_count(partition.groups[use.group].shape);
    most =
        std::max(most, use.access == RowAccess::many_elements ? size : size / positions_per_thread);
  }
  return most / min_repeats >= element_count(shape) &&
         most >= partition.dag.request.backend.kernel_cost() / facts.cost;
}

bool repeats_too_much(const Partition& partition, Handle vertex) {
  if (is_worth_hoisting(partition, vertex)) return true;
  if (partition.dag.facts(vertex).product == none && is_too_large_to_store(partition, vertex))
    return false;
  if (std::ranges::distance(partition.uses_of[vertex]) == 2 &&
      is_only_in_attention(partition, vertex))
    return false;
  // How much repeated work a temporary must save.
  constexpr int max_cost_shared_by_kernels = 4, max_cost_of_repeats = 96, max_repeats = 16;
  constexpr std::int64_t min_size_to_store = 1 << 16, min_size_to_repeat = 1 << 20, min_taps = 5;
  // Enough for three coordinates, summed along both sets.
  constexpr std::int64_t max_copies = 8;

  Handle first_group = none;
  bool spans_kernels = false, feeds_rows = false;
  int count = 0;
  std::int64_t evaluations = 0;
  for (const Handle id : partition.uses_of[vertex]) {
    const Use& use = partition.uses[id];
    if (use.access != RowAccess::many_elements) continue;
    if (first_group == none) first_group = use.group;
    spans_kernels = spans_kernels || use.group != first_group;
    feeds_rows = feeds_rows || partition.groups[use.group].has_rows();
    evaluations =
        std::min(evaluations + element_count(partition.groups[use.group].shape), max_size);
    ++count;
  }
  const Shape& shape = partition.dag.node(vertex).shape;
  const Facts& facts = partition.dag.facts(vertex);
  // A few samples, such as the first element of each row, do not count as a repeat.
  const bool repeats = evaluations - evaluations / 8 > element_count(shape);
  // The taps of a window are many uses, but each is of other elements.
  if (!repeats && partition.dag.has_windows() &&
      count <= partition.dag.request.backend.max_loads_of_taps())
    return false;
  if (count > max_repeats && facts.cost > max_cost_shared_by_kernels) return true;
  if (count > max_repeats)
    return count > max_repeats * max_repeats || facts.reduction != none || facts.product != none;
  if (!repeats) return false;
  if (feeds_rows && is_of_all_pairs(facts, shape) &&
      evaluations / max_copies <= element_count(shape))
    return false;
  if (feeds_rows && spans_kernels && facts.product == none &&
      element_count(shape) >= min_size_to_repeat && evaluations / count <= element_count(shape) &&
      is_quicker_to_repeat(partition.dag, vertex, count))
    return false;
  // The kernel that stores a reduction can as well store what follows from it.
  if (facts.reduction != none && (shape != partition.dag.rows(facts.reduction).shape ||
                                  evaluations / count >= 2 * element_count(shape))) {
    return true;
  }
  // What a reduction reads is computed again, which saves it a pass over memory.
  const bool is_recomputed = feeds_rows && facts.product == none;
  if (spans_kernels && !is_recomputed && facts.cost > max_cost_shared_by_kernels) return true;
  const bool is_large = evaluations >= min_size_to_store;
  const std::int64_t taps =
      std::min<std::int64_t>(count, ceil_divide(evaluations, element_count(shape)));
  if (is_large && !feeds_rows && taps >= min_taps)
    return taps * facts.cost > partition.dag.request.backend.max_cost_of_taps();
  return count * facts.cost > max_cost_of_repeats && (count > 1 || is_large);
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
  // These become parts of other kernels, which may run them at some positions only.
  if (const Group& group = partition.groups[use.group]; group.feeds_sort || group.attention_part)
    return none;
  const bool reads_all = use.map == none || use.access == RowAccess::own_element;
  return reads_all && rules_of(partition.dag.node(vertex)).fits(partition, vertex, use) ? producer
                                                                                        : none;
}

}  // namespace fusewise::fuse
