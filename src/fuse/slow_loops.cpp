// Some choices of fusion prove slow only once a kernel's strides are known. Storing a node, or
// storing it elsewhere, undoes them.

#include <algorithm>
#include <ranges>

#include "fuse/builder.hpp"
#include "fuse/cost_model.hpp"

namespace fusewise::fuse {
namespace {

/// Only plain loops transpose at memory speed, so these groups leave their reductions to others.
void store_row_values(Builder& builder, std::span<const Handle> groups) {
  const Partition& partition = builder.partition;
  const Dag& dag = partition.dag;
  const auto store_if_of_row = [&](Handle vertex, Handle use) {
    if (partition.uses[use].access == RowAccess::own_element &&
        dag.facts(vertex).reduction != none && !dag.obstacles[vertex].must_store) {
      builder.must_store(vertex);
    }
  };
  // The uses between the stores and the nearest reductions.
  std::vector<bool> is_reached(partition.uses.size());
  for (const Partition::Store& store : partition.stores) {
    if (store.use == none || !std::ranges::binary_search(groups, store.group)) continue;
    is_reached[store.use] = true;
    if (!store.target.is_temporary) store_if_of_row(store.vertex, store.use);
  }
  for (Handle vertex = dag.size(); vertex-- > 0;) {
    for (const Handle id : partition.uses_of[vertex]) {
      const Use& use = partition.uses[id];
      if (!is_reached[id] || use.temporary != none || use.access != RowAccess::many_elements)
        continue;
      for (std::size_t i = 0; i < dag.node(vertex).inputs.size(); ++i) {
        if (use.inputs[i] == none) continue;
        is_reached[use.inputs[i]] = true;
        store_if_of_row(dag.input(vertex, i), use.inputs[i]);
      }
    }
  }
}

/// Nor does a scan transpose at memory speed. So its input is copied to row-major order, and if
/// that is not enough, its result is copied too.
void transpose_around_scans(Builder& builder, Handle group) {
  const Partition& partition = builder.partition;
  const Dag& dag = partition.dag;
  const auto is_in_group = [&](Handle use) {
    return partition.uses[use].group == group && partition.uses[use].temporary == none;
  };
  for (Handle vertex = 0; vertex < dag.size(); ++vertex) {
    if (dag.node(vertex).as<Node::Scan>() == nullptr || dag.obstacles[vertex].must_store ||
        std::ranges::none_of(partition.uses_of[vertex], is_in_group)) {
      continue;
    }
    const Handle input = dag.input(vertex, 0);
    const Shape& shape = dag.node(input).shape;
    if (same_strides(shape, partition.temporary_strides(input, shape), row_major_strides(shape)) ||
        dag.obstacles[input].must_store) {
      builder.must_store(vertex);
    } else {
      builder.obstacles.push_back({input, {true, static_cast<std::int8_t>(shape.size() - 1)}});
    }
  }
}

/// Each tap of a stencil would be transposed by itself. So the stencil runs in the order of its
/// input, and another kernel transposes the results.
void store_stencils(Builder& builder, std::span<const Handle> groups) {
  const Partition& partition = builder.partition;
  for (const Partition::Store& store : partition.stores) {
    const Node& node = partition.dag.node(store.vertex);
    if (!store.target.is_temporary && std::ranges::binary_search(groups, store.group) &&
        node.as<Node::Compute>() != nullptr && !partition.dag.obstacles[store.vertex].must_store &&
        partition.temporary_strides(store.vertex, node.shape) != row_major_strides(node.shape)) {
      builder.must_store(store.vertex);
    }
  }
}

/// The first axis of these groups' rows gets a kernel of its own.
void store_first_steps(Builder& builder, std::span<const Handle> groups) {
  const Partition& partition = builder.partition;
  const Dag& dag = partition.dag;
  for (Handle vertex = 0; vertex < dag.size(); ++vertex) {
    const Handle reduction = dag.facts(vertex).reduction;
    if (reduction == none) continue;
    const Rows rows = dag.rows(reduction);
    for (const Handle id : partition.uses_of[vertex]) {
      const Handle group = partition.uses[id].group;
      if (rows.axes == partition.groups[group].axes && std::ranges::binary_search(groups, group))
        builder.must_store(rows.first_step);
    }
  }
}

/// What a loop reads many times over is worth a copy that it can read in vectors.
void transpose_reused_loads(Builder& builder, const Loop& loop) {
  const Dag& dag = builder.partition.dag;
  const std::size_t axis = vector_axis_in_cache(loop);
  for (const Operand& load : loop.operands) {
    const std::int64_t stride = std::abs(load.strides[axis]);
    if (load.role != Role::load || stride <= 1 || loop.is_per_row(load) ||
        dag.obstacles[load.origin].inner_axis != none) {
      continue;
    }
    const Node& node = dag.node(load.origin);
    if (is_complex(node.dtype) || element_count(node.shape) > loop.size() / 8) continue;
    const std::optional<Stored> stored = dag.find_stored(load.origin);
    const Strides strides = stored ? stored->layout.strides : row_major_strides(node.shape);
    for (std::size_t own = 0; own < strides.size(); ++own) {
      if (std::abs(strides[own]) != stride || node.shape[own] == 1) continue;
      builder.obstacles.push_back({load.origin, {true, static_cast<std::int8_t>(own)}});
    }
  }
}

/// Partial sums are meant for the kernel that reduces the same rows. If they are at different
/// levels, the later of the two moves up, but only once, since it may depend on the other.
void join_partial_sums(Builder& builder, Handle vertex) {
  const Partition& partition = builder.partition;
  const auto sums = std::ranges::find_if(partition.stores, [&](const Partition::Store& store) {
    return store.is_summed && store.vertex == partition.dag.input(vertex, 0);
  });
  const Group& own = partition.groups[sums->group];
  for (const Partition::Store& store : partition.stores) {
    const Group& rows = partition.groups[store.group];
    if (rows.shape != own.shape || rows.axes != own.axes || rows.level == own.level ||
        store.is_summed)
      continue;
    const Handle later = rows.level < own.level ? store.vertex : vertex;
    if (partition.dag.obstacles[later].level == 0)
      builder.obstacles.push_back({later, {.level = std::max(rows.level, own.level)}});
  }
}

/// Whether the kernel of `group` waits for that of `other`, through any temporaries.
bool depends_on(const Builder& builder, Handle group, Handle other) {
  const Partition& partition = builder.partition;
  const int level = partition.groups[other].level;
  std::vector<Handle> reached{group};
  for (std::size_t i = 0; i < reached.size(); ++i) {
    const Kernel& kernel = builder.sequence.kernels[reached[i]];
    // What else these read is not among their loop's operands.
    if (kernel.has_fixed_loop() || kernel.loop.scatters) return true;
    const auto reads = [&](const Partition::Store& store) {
      const auto is_target = [&](const Operand& operand) {
        return !operand.is_written() && std::cmp_equal(operand.temporary, store.target.position);
      };
      return store.target.is_temporary &&
             (std::ranges::any_of(kernel.loop.operands, is_target) ||
              std::ranges::any_of(kernel.indexed, is_target, &IndexedOperand::memory));
    };
    for (const Partition::Store& store : partition.stores) {
      if (partition.groups[store.group].level > level || !reads(store)) continue;
      if (store.group == other) return true;
      if (std::ranges::count(reached, store.group) == 0) reached.push_back(store.group);
    }
  }
  return false;
}

/// A reduction is put off until its result is needed. If an earlier kernel goes through the same
/// rows of the same tensor, it had better run there, as the gradients of a norm's weights can.
void join_sibling_reductions(Builder& builder) {
  const Partition& partition = builder.partition;
  // The search takes quadratic time.
  constexpr std::int64_t min_size = 1 << 18, max_groups = 64;
  if (std::ssize(partition.groups) > max_groups) return;
  const auto shares_a_load = [&](Handle a, Handle b) {
    const Loop &first = builder.sequence.kernels[a].loop,
               &second = builder.sequence.kernels[b].loop;
    return std::ranges::any_of(first.operands, [&](const Operand& load) {
      return load.role == Role::load && span_of(first.extents, load.strides) >= first.size() / 2 &&
             std::ranges::count(second.operands, load.origin, &Operand::origin) > 0;
    });
  };
  for (Handle late = 0; late < std::ssize(partition.groups); ++late) {
    const Group& own = partition.groups[late];
    const auto is_own = [&](const Partition::Store& store) { return store.group == late; };
    const auto is_movable = [&](const Partition::Store& store) {
      return partition.dag.obstacles[store.vertex].level == 0 &&
             partition.dag.node(store.vertex).shape != own.shape;
    };
    auto stores = partition.stores | std::views::filter(is_own);
    if (own.reductions == 0 || element_count(own.shape) < min_size ||
        !std::ranges::all_of(stores, is_movable))
      continue;
    for (Handle early = 0; early < std::ssize(partition.groups); ++early) {
      const Group& other = partition.groups[early];
      if (other.level <= own.level || other.shape != own.shape || other.axes != own.axes ||
          other.reductions + own.reductions > max_reductions || !shares_a_load(late, early) ||
          depends_on(builder, late, early)) {
        continue;
      }
      for (const Partition::Store& store : stores)
        builder.obstacles.push_back({store.vertex, {.level = other.level}});
      break;
    }
  }
}

}  // namespace

void find_slow_loops(Builder& builder) {
  const Backend& backend = builder.partition.dag.request.backend;
  std::vector<Handle> transposing, stencils, refused;
  for (Handle group = 0; group < std::ssize(builder.sequence.kernels); ++group) {
    if (builder.partition.groups[group].is_absorbed()) continue;
    const Kernel& kernel = builder.sequence.kernels[group];
    const bool is_large = kernel.loop.size() >= backend.kernel_cost() / 64;
    const bool reuses = kernel.loop.size() >= backend.kernel_cost() / 16 &&
                        !kernel.has_fixed_loop() && kernel.loop.reuses_loads();
    if (kernel.loop.reduced && transposes(kernel.loop))
      kernel.loop.scans ? transpose_around_scans(builder, group) : transposing.push_back(group);
    if (!kernel.loop.reduced && !kernel.has_fixed_loop() && is_large &&
        transposes_taps(kernel.loop))
      stencils.push_back(group);
    if (!reuses && kernel.loop.outer_reduced == 0) continue;
    Loop loop = kernel.loop;
    simplify(loop);
    if (loop.outer_reduced > 0 && !backend.takes_outer_reduced(loop)) {
      refused.push_back(group);
    } else if (reuses && loop.extents[vector_axis_in_cache(loop)] >= 16) {
      transpose_reused_loads(builder, loop);
    }
  }
  const Graph& graph = builder.partition.dag.request.graph;
  for (Handle vertex = 0; graph.has_any(kinds_of<Node::PartialSums>) && vertex < graph.size();
       ++vertex) {
    if (graph.node(vertex).as<Node::PartialSums>() != nullptr) join_partial_sums(builder, vertex);
  }
  if (!refused.empty()) return store_first_steps(builder, refused);
  if (!stencils.empty()) store_stencils(builder, stencils);
  if (!transposing.empty()) store_row_values(builder, transposing);
  if (builder.obstacles.empty()) join_sibling_reductions(builder);
}

}  // namespace fusewise::fuse
