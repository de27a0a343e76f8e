#include "plan/partition.hpp"

#include <algorithm>

#include "ops/rescaling.hpp"
#include "plan/factors.hpp"
#include "plan/families.hpp"

namespace fusewise::kernel {
namespace {

// What one kernel holds. These keep compiling quick, and a launch within CUDA's parameter limit.
constexpr int max_cost = 512;
constexpr int max_operands = 40;
constexpr int max_scalars = 128;
/// A group with more operands takes no further output, so that those it has can still grow.
constexpr int max_operands_to_join = 28;
constexpr int max_reshapes = 4;
constexpr int max_folds = 8;
/// How far beneath a temporary the tensor whose order it takes may be. It keeps planning linear.
constexpr int max_depth_of_model = 16;

// How much repeated work a temporary must save.
constexpr int max_cost_shared_by_kernels = 4;
constexpr int max_cost_of_repeats = 96;
constexpr int max_repeats = 16;
constexpr std::int64_t min_size_to_store_broadcast = 1 << 16;

bool is_leaf(const Node& node) { return node.inputs.empty(); }

bool is_written_piecemeal(const Node& node) {
  return node.as<Node::Concat>() != nullptr || node.as<Node::Winners>() != nullptr;
}

}  // namespace

Partition::Partition(const Request& request, const Dag& dag,
                     const std::pmr::vector<bool>& must_store, std::pmr::memory_resource& arena)
    : viewpoints(arena),
      groups(&arena),
      uses(&arena),
      first_use(static_cast<std::size_t>(dag.size()), none, &arena),
      stores(&arena),
      temporaries(&arena),
      products(&arena),
      sources(&arena),
      scatters(&arena),
      request_(request),
      dag_(dag),
      writes_(&arena),
      first_write_(first_use, &arena),
      first_in_level_(&arena),
      families_(find_families(request, dag, arena)),
      first_in_family_(families_.size(), none, &arena) {
  uses.reserve(first_use.size());
  writes_.reserve(request.roots.size());
  stores.reserve(request.roots.size());
  for (std::size_t i = 0; i < request.roots.size(); ++i) {
    const Destination& destination = request.destinations[i];
    if (element_count(destination.layout.shape) == 0) continue;
    request_write(dag.root(i), request.roots[i].internals(),
                  {false, i, destination.dtype, destination.layout}, 0);
  }

  for (Handle vertex = dag.size(); vertex-- > 0;) {
    for (Handle write = first_write_[vertex]; write != none; write = writes_[write].next) {
      carry_out(vertex, Write(writes_[write]));
    }
    if (first_use[vertex] == none) continue;
    if (dag.node(vertex).as<Node::Matmul>() != nullptr) {
      place_product(vertex, must_store[vertex]);
      continue;
    }
    if (must_store[vertex] || is_worth_storing(vertex)) store_for_uses(vertex, must_store[vertex]);
    if (is_leaf(dag.node(vertex))) continue;
    if (is_check(dag.node(vertex))) check_before_writing(vertex);
    for (Handle use = first_use[vertex]; use != none; use = uses[use].next) {
      if (uses[use].temporary == none) expand(vertex, use);
    }
  }
}

void Partition::request_write(Handle vertex, const NodePtr& node, const Target& target, int level) {
  if (vertex == none) {
    add_store(none, group_for(level, target.layout.shape, none), none, target);
    stores.back().scalar = &node;
  } else {
    first_write_[vertex] = append(writes_, {target, level, first_write_[vertex]});
  }
}

void Partition::carry_out(Handle vertex, const Write& write) {
  const Node& node = dag_.node(vertex);
  const Layout& layout = write.target.layout;
  if (node.as<Node::Concat>() != nullptr && layout.shape == node.shape) {
    write_parts(vertex, write.target, write.level);
    return;
  }
  if (node.as<Node::Winners>() != nullptr) return write_winners(vertex, write.target, write.level);
  if (node.as<Node::Scatter>() != nullptr && scatter_in_place(vertex, write.target)) return;
  // Reshaping the target instead works even where the source's strides would not allow it.
  if (node.as<Node::Reshape>() != nullptr && layout.shape == node.shape) {
    if (const std::optional<Layout> reshaped = try_reshape(layout, node.inputs[0]->shape)) {
      Target target = write.target;
      target.layout = *reshaped;
      request_write(dag_.input(vertex, 0), node.inputs[0], target, write.level);
      return;
    }
  }
  add_store(vertex, group_for(write.level, layout.shape, vertex),
            viewpoints.through_broadcast(none, layout.shape, node.shape), write.target);
}

void Partition::write_parts(Handle vertex, const Target& target, int level) {
  const Node& node = dag_.node(vertex);
  const std::size_t axis = node.as<Node::Concat>()->axis;
  Target part = target;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    part.layout.shape = node.inputs[i]->shape;
    request_write(dag_.input(vertex, i), node.inputs[i], part, level);
    part.layout.offset += part.layout.shape[axis] * part.layout.strides[axis];
  }
}

/// A node with a reduction gets a row program, whose shape is that of the reduction's input.
Handle Partition::group_for(int level, const Shape& target, Handle vertex) {
  if (vertex == none) return join_group({level, target, none}, none);
  const Node& node = dag_.node(vertex);
  if (node.reduction != nullptr) {
    if (const RowSpace rows(*node.reduction); target == node.shape || target == rows.shape) {
      return join_group({level, rows.shape, none, node.product, rows.axis}, vertex);
    }
  }
  return join_group({level, target, none, node.product}, vertex);
}

/// A group like `wanted` that has room, or else a new one.
Handle Partition::join_group(const Group& wanted, Handle vertex) {
  while (wanted.level >= std::ssize(first_in_level_)) first_in_level_.push_back(none);
  Handle& first = vertex == none || families_.empty() ? first_in_level_[wanted.level]
                                                      : first_in_family_[families_[vertex]];
  const std::optional<std::size_t>& axis = wanted.axis;
  // Looking only at the latest groups keeps planning linear.
  int tries = 16;
  for (Handle id = first; id != none && tries-- > 0; id = groups[id].next) {
    Group& group = groups[id];
    const bool takes_axis = !axis || group.axis == axis || (!group.axis && !group.has_met_product);
    const bool has_room = group.operands <= max_operands_to_join &&
                          group.cost <= max_cost * 3 / 4 && group.scalars <= max_scalars * 3 / 4 &&
                          group.folds < max_folds;
    if (has_room && takes_axis && group.level == wanted.level && group.follows == wanted.follows &&
        group.scatters == wanted.scatters && group.turn == wanted.turn &&
        group.shape == wanted.shape) {
      if (axis) group.axis = axis;
      return id;
    }
  }
  const Handle added = append(groups, wanted);
  groups[added].next = std::exchange(first, added);
  return added;
}

/// Where each row sees its own element it also gives a plain viewpoint, so that all such uses of
/// the node are one.
std::pair<Partition::Sight, Handle> Partition::look_from_row(const Group& group, const Node& node,
                                                             Handle viewpoint) {
  if (!group.axis) return {Sight::many_elements, viewpoint};
  const Layout dense{node.shape, row_major_strides(node.shape)};
  Layout seen = dense;
  if (viewpoints.locate(viewpoint, seen) != none || seen.strides[*group.axis] != 0) {
    return {Sight::many_elements, viewpoint};
  }
  const std::optional<View> own = View::of_rows(node.shape, group.shape, *group.axis);
  if (!own || !same_strides(group.shape, seen.strides, own->of(dense).strides)) {
    return {Sight::one_element, viewpoint};
  }
  return {Sight::own_element, viewpoints.through(none, *own, node.shape)};
}

Handle Partition::find_use(Handle vertex, Handle group, Handle seen_from) {
  if (vertex == none) {
    ++groups[group].scalars;
    return none;
  }
  const auto [sight, viewpoint] = look_from_row(groups[group], dag_.node(vertex), seen_from);
  int tries = 4 * max_operands;
  for (Handle use = first_use[vertex]; use != none && tries-- > 0; use = uses[use].next) {
    if (uses[use].group == group && uses[use].temporary == none &&
        viewpoints.same(uses[use].viewpoint, viewpoint)) {
      uses[use].sight = sight;  // The group may have got its axis since.
      return use;
    }
  }
  ++groups[group].operands;  // Until it is expanded, a use may yet become a load.
  return first_use[vertex] = append(uses, {group, viewpoint, first_use[vertex], sight});
}

void Partition::add_store(Handle vertex, Handle group, Handle viewpoint, Target target) {
  Group& host = groups[group];
  ++host.operands;
  if (host.axis && target.layout.shape != host.shape) {
    const View rows = View::of_rows(target.layout.shape, host.shape, *host.axis).value();
    viewpoint = viewpoints.through(none, rows, target.layout.shape);
    target.layout = rows.of(target.layout);
  }
  stores.push_back({group, target, find_use(vertex, group, viewpoint)});
}

bool Partition::has_room(const Use& use, const Node& node) const {
  if (node.as<Node::Reshape>() != nullptr) {
    return viewpoints.count_reshapes(use.viewpoint) < max_reshapes;
  }
  const Group& group = groups[use.group];
  return node.as_view() != nullptr ||
         (group.cost < max_cost && group.operands < max_operands && group.scalars < max_scalars);
}

/// A reduction needs a row program with its own rows.
bool Partition::can_compute(const Use& use, const Node& node) const {
  if (!has_room(use, node)) return false;
  if (node.as<Node::Reduce>() == nullptr) return true;
  const Group& group = groups[use.group];
  const RowSpace rows(node);
  return use.sight == Sight::own_element && group.axis == rows.axis && group.shape == rows.shape &&
         group.folds < max_folds;
}

bool Partition::is_worth_storing(Handle vertex) const {
  const Node& node = dag_.node(vertex);
  if (is_leaf(node)) return false;
  if (is_written_piecemeal(node)) return true;

  if (node.as<Node::Reduce>() != nullptr && uses[first_use[vertex]].next != none) return true;
  Handle first_group = none;
  bool spans_kernels = false, feeds_rows = false;
  int count = 0;
  std::int64_t evaluations = 0;
  for (Handle id = first_use[vertex]; id != none; id = uses[id].next) {
    const Use& use = uses[id];
    if (!can_compute(use, node)) return true;
    if (use.sight != Sight::many_elements) continue;
    if (first_group == none) first_group = use.group;
    spans_kernels = spans_kernels || use.group != first_group;
    feeds_rows = feeds_rows || groups[use.group].axis;
    evaluations = std::min(evaluations + element_count(groups[use.group].shape), max_size);
    ++count;
  }
  // A view repeats nothing itself: its source decides.
  if (node.as<Node::Compute>() == nullptr) return false;
  if (count > max_repeats) return true;
  if (evaluations <= element_count(node.shape)) return false;
  // The kernel that stores a reduction can as well store what follows from it.
  if (node.reduction != nullptr && node.shape != RowSpace(*node.reduction).shape) return true;
  // What a reduction reads is computed again, which saves it a pass over memory.
  const bool is_recomputed = feeds_rows && node.product == nullptr;
  if (spans_kernels && !is_recomputed && node.cost > max_cost_shared_by_kernels) return true;
  return count * node.cost > max_cost_of_repeats &&
         (count > 1 || evaluations >= min_size_to_store_broadcast);
}

/// The use, if any, that computes the whole node before all other uses run, and can store it for
/// them.
Handle Partition::find_producer(Handle vertex) const {
  const Node& node = dag_.node(vertex);
  const bool is_computed =
      node.as<Node::Compute>() != nullptr || node.as<Node::Reduce>() != nullptr;
  if (!is_computed || uses[first_use[vertex]].next == none) return none;
  Handle producer = none;
  int deepest = -1;
  for (Handle id = first_use[vertex]; id != none; id = uses[id].next) {
    const int level = groups[uses[id].group].level;
    if (level >= deepest) producer = level > deepest ? id : none;
    deepest = std::max(deepest, level);
  }
  if (producer == none) return none;
  const Use& use = uses[producer];
  const bool sees_all = use.viewpoint == none || use.sight == Sight::own_element;
  return sees_all && can_compute(use, node) ? producer : none;
}

/// Adds a temporary, which every use but `producer` then loads.
Partition::Target Partition::redirect_uses(Handle vertex, Handle producer, DType dtype,
                                           const Shape& shape) {
  Temporary temporary{dtype, shape, 0, std::numeric_limits<int>::max()};
  for (Handle id = first_use[vertex]; id != none; id = uses[id].next) {
    const int level = groups[uses[id].group].level;
    temporary.written_at_level =
        std::max(temporary.written_at_level, level + (id == producer ? 0 : 1));
    temporary.last_read_at_level = std::min(temporary.last_read_at_level, level);
    if (id != producer) uses[id].temporary = static_cast<Handle>(temporaries.size());
  }
  temporary.strides = temporary_strides(vertex, shape);
  temporaries.push_back(temporary);
  return {true, temporaries.size() - 1, dtype, {shape, temporary.strides}};
}

/// Values for each row lie in the order of the tensor that is reduced. The kernel that writes them
/// can then merge its axes, and its stores fill whole cache lines.
Strides Partition::temporary_strides(Handle vertex, const Shape& shape) const {
  const Node* reduction = dag_.node(vertex).reduction;
  if (reduction == nullptr || reduction->shape != shape) return row_major_strides(shape);
  for (Handle id = first_use[vertex]; id != none; id = uses[id].next) {
    // No other order suits every reshape.
    if (viewpoints.count_reshapes(uses[id].viewpoint) > 0) return row_major_strides(shape);
  }
  for (int depth = 0; vertex != none && depth < max_depth_of_model; ++depth) {
    const Node& node = dag_.node(vertex);
    if (node.shape.size() != shape.size()) break;
    if (const std::optional<Stored> model = find_stored(dag_, vertex)) {
      return dense_strides_like({shape, model->layout.strides});
    }
    if (node.as<Node::Reduce>() == nullptr && node.as<Node::Compute>() == nullptr) break;
    const auto largest = std::ranges::max_element(
        node.inputs, {}, [](const NodePtr& input) { return element_count(input->shape); });
    vertex = dag_.input(vertex, largest - node.inputs.begin());
  }
  return row_major_strides(shape);
}

void Partition::store_for_uses(Handle vertex, bool is_forced) {
  const Node& node = dag_.node(vertex);
  const Handle producer = find_producer(vertex);

  // A lone use of a part of the node needs only that part stored.
  Use& first = uses[first_use[vertex]];
  const bool is_partial = !is_forced && node.reduction == nullptr && first.next == none &&
                          node.as<Node::Compute>() != nullptr &&
                          element_count(groups[first.group].shape) < element_count(node.shape);
  const Handle viewpoint = is_partial ? std::exchange(first.viewpoint, none) : none;

  const Target target = redirect_uses(vertex, producer, temporary_dtype(node),
                                      is_partial ? groups[first.group].shape : node.shape);
  const int level = temporaries.back().written_at_level;
  if (is_written_piecemeal(node)) {
    carry_out(vertex, {target, level, none});
  } else {
    const Handle group =
        producer != none ? uses[producer].group : group_for(level, target.layout.shape, vertex);
    add_store(vertex, group, viewpoint, target);
  }
}

void Partition::expand(Handle vertex, Handle use) {
  const Node& node = dag_.node(vertex);
  const Handle group = uses[use].group, viewpoint = uses[use].viewpoint;
  --groups[group].operands;
  if (node.as<Node::Gather>() != nullptr) return expand_gather(vertex, use);
  if (node.as<Node::Scatter>() != nullptr) {
    const Handle found = find_use(dag_.input(vertex, 3), group, viewpoint);
    uses[use].inputs[0] = found;
    return;
  }
  if (const auto* compute = node.as<Node::Compute>()) {
    groups[group].cost += compute->definition->cost;
  } else if (node.as<Node::Reduce>() != nullptr) {
    ++groups[group].cost;
    // A fallback's folds are in passes of their own.
    const auto* input = node.inputs[0]->as<Node::Compute>();
    const bool is_rare = input != nullptr && input->definition == &ops::if_needed_definition;
    if (!is_rare || groups[group].folds == 0) ++groups[group].folds;
    const Handle found = find_use(dag_.input(vertex, 0), group, none);
    uses[use].inputs[0] = found;
    return;
  }
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Handle input = dag_.input(vertex, i);
    const Shape& source = node.inputs[i]->shape;
    Handle seen_from = none;
    if (input == none) {
      // A scalar looks the same from everywhere.
    } else if (const View* view = node.as_view()) {
      seen_from = viewpoints.through(viewpoint, *view, source);
    } else if (node.as<Node::Reshape>() != nullptr) {
      seen_from = viewpoints.through_reshape(viewpoint, node.shape, source, input);
    } else {
      seen_from = viewpoints.through_broadcast(viewpoint, node.shape, source);
    }
    const Handle found = find_use(input, group, seen_from);
    uses[use].inputs[i] = found;
  }
}

}  // namespace fusewise::kernel
