#include "fuse/cost_model.hpp"
#include "fuse/rules.hpp"

namespace fusewise::fuse {

Partition::Partition(const Dag& graph)
    : dag(graph),
      uses_of(graph.obstacles.size()),
      writes_(graph.obstacles.size()),
      components_(find_components(graph)),
      last_in_component_(components_.size(), none) {
  uses.reserve(graph.obstacles.size());
  for (std::size_t buffer = output_buffer(0); const Handle root : dag.request.graph.roots()) {
    const auto& [dtype, layout, address] = dag.request.buffers[buffer];
    if (element_count(layout.shape) > 0) request_write(root, {false, buffer, dtype, layout}, 0);
    ++buffer;
  }

  for (Handle vertex = dag.size(); vertex-- > 0;) {
    const Rules& rules = rules_of(dag.node(vertex));
    std::forward_list<Handle> loading = load_from_copy(vertex);
    for (const auto& [target, level] : writes_[vertex]) rules.write(*this, vertex, target, level);
    if (!uses_of[vertex].empty() || side_writes_.contains(vertex)) rules.place(*this, vertex);
    for (const Handle use : uses_of[vertex]) {
      if (uses[use].temporary != none || dag.node(vertex).inputs.empty()) continue;
      --groups[uses[use].group].operands;
      rules.expand(*this, vertex, use);
    }
    uses_of[vertex].splice_after(uses_of[vertex].before_begin(), loading);
  }
}

/// A barrier, or what follows a product, is computed once. So if a gather needs a copy of it, its
/// uses load that too. This returns them, and leaves the vertex to be placed without them.
std::forward_list<Handle> Partition::load_from_copy(Handle vertex) {
  const Node& node = dag.node(vertex);
  for (auto& [target, level] : writes_[vertex]) {
    if (!target.is_temporary ||
        (dag.facts(vertex).product == none && node.as<Node::Barrier>() == nullptr))
      continue;
    Temporary& copy = temporaries[target.position];
    if (copy.source != vertex || copy.dtype != temporary_dtype(node) || copy.shape != node.shape ||
        target.layout.strides != row_major_strides(node.shape)) {
      continue;
    }
    copy.strides = target.layout.strides;
    for (const Handle id : uses_of[vertex]) {
      const int reader = groups[uses[id].group].level;
      copy.written_at_level = level = std::max(level, reader + 1);
      copy.last_read_at_level = std::min(copy.last_read_at_level, reader);
      uses[id].temporary = static_cast<Handle>(target.position);
    }
    return std::exchange(uses_of[vertex], {});
  }
  return {};
}

void Partition::request_write(Handle vertex, const Place& target, int level) {
  if (!dag.is_scalar_argument(vertex)) return writes_[vertex].push_front({target, level});
  add_store(vertex, join_group({level, target.layout.shape}), none, target);
}

std::span<const Partition::SideWrite> Partition::side_writes(Handle vertex) const {
  const auto found = side_writes_.find(vertex);
  return found != side_writes_.end() ? std::span(found->second) : std::span<const SideWrite>();
}

Handle Partition::group_for(int level, const Shape& shape, Handle vertex) {
  const Facts& facts = dag.facts(vertex);
  if (facts.reduction != none) {
    if (const Rows rows = dag.rows(facts.reduction);
        shape == dag.node(vertex).shape || shape == rows.shape) {
      return join_group({level, rows.shape, facts.product, rows.axes}, vertex);
    }
  }
  return join_group({level, shape, facts.product}, vertex);
}

Handle Partition::join_group(const Group& wanted, Handle vertex) {
  while (wanted.level >= std::ssize(last_in_level_)) last_in_level_.push_back(none);
  Handle& last = vertex == none || components_.empty() ? last_in_level_[wanted.level]
                                                       : last_in_component_[components_[vertex]];
  // Looking only at the latest groups keeps planning linear.
  int tries = 16;
  for (Handle id = last; id != none && tries-- > 0; id = groups[id].next) {
    Group& group = groups[id];
    const bool takes_axes = !wanted.has_rows() || group.axes == wanted.axes ||
                            (!group.has_rows() && !group.has_met_product);
    const bool takes_sums = !wanted.sums || !group.sums ||
                            (group.sums == wanted.sums &&
                             group.summed_row_bytes + wanted.summed_row_bytes <=
                                 dag.request.backend.max_summed_row_bytes() * 8 / wanted.sums->run);
    if (has_room_for_output(group) && takes_axes && takes_sums && group.level == wanted.level &&
        group.follows == wanted.follows && group.scatters == wanted.scatters &&
        group.turn == wanted.turn && group.run_axis == wanted.run_axis &&
        group.shape == wanted.shape) {
      if (wanted.has_rows()) group.axes = wanted.axes;
      if (wanted.sums) group.sums = wanted.sums;
      group.summed_row_bytes += wanted.summed_row_bytes;
      return id;
    }
  }
  const Handle added = append(groups, wanted);
  groups[added].next = std::exchange(last, added);
  return added;
}

/// What a row reads of a node through `map`. If it reads its own element, the map that is returned
/// is a canonical one, so that all such uses compare equal.
std::pair<RowAccess, Handle> Partition::look_from_row(const Group& group, const Node& node,
                                                      Handle map) {
  if (!group.has_rows()) return {RowAccess::many_elements, map};
  const Layout dense{node.shape, row_major_strides(node.shape)};
  Layout seen = dense;
  const auto moves_along = [&](std::size_t axis) { return seen.strides[axis] != 0; };
  if (maps.locate(map, seen) != none || std::ranges::any_of(group.axes, moves_along))
    return {RowAccess::many_elements, map};
  const std::optional<View> own = View::of_rows(node.shape, group.shape, group.axes);
  if (!own || !same_strides(group.shape, seen.strides, own->of(dense).strides))
    return {RowAccess::one_element, map};
  return {RowAccess::own_element, maps.through(none, *own, node.shape)};
}

Handle Partition::find_use(Handle vertex, Handle group, Handle map) {
  if (dag.is_scalar_argument(vertex)) {
    ++groups[group].scalars;
    return none;
  }
  const auto [access, plain_map] = look_from_row(groups[group], dag.node(vertex), map);
  int tries = 4 * max_operands;
  for (const Handle id : uses_of[vertex]) {
    if (tries-- == 0) break;
    if (Use& use = uses[id];
        use.group == group && use.temporary == none && maps.same(use.map, plain_map)) {
      use.access = access;  // The group may have got its axes since.
      return id;
    }
  }
  ++groups[group].operands;  // Until it is expanded, a use may yet become a load.
  return uses_of[vertex].emplace_front(append(uses, {group, plain_map, access}));
}

void Partition::use_input(Handle vertex, Handle use, std::size_t i, Handle map) {
  const Handle found = find_use(dag.input(vertex, i), uses[use].group, map);
  uses[use].inputs[i] = found;
}

void Partition::add_store(Handle vertex, Handle group, Handle map, Place target,
                          std::size_t result) {
  Group& own = groups[group];
  ++own.operands;
  if (own.has_rows() && target.layout.shape != own.shape) {
    const View rows = View::of_rows(target.layout.shape, own.shape, own.axes).value();
    map = maps.through(none, rows, target.layout.shape);
    target.layout = rows.of(target.layout);
  }
  stores.push_back({vertex, group, target, find_use(vertex, group, map), result});
}

bool Partition::add_store_to_epilogue(Handle vertex, const Place& target, int level) {
  const Shape& shape = dag.node(vertex).shape;
  if (dag.facts(vertex).product == none || target.layout.shape != shape) return false;
  for (const Handle id : uses_of[vertex]) {
    const Use& use = uses[id];
    Group& group = groups[use.group];
    if (use.temporary != none || group.level != level || group.follows == none ||
        group.has_rows() || group.run_axis != none || !has_room_for_output(group) ||
        element_count(group.shape) != element_count(shape)) {
      continue;
    }
    Place seen = target;
    if (maps.locate(use.map, seen.layout) != none ||
        self_overlap({0, 1, seen.layout.shape, seen.layout.strides}) != Overlap::no)
      continue;
    ++group.operands;
    stores.push_back({vertex, use.group, seen, id, 0});
    return true;
  }
  return false;
}

Place Partition::add_temporary(Handle vertex, DType dtype, const Shape& shape, Handle producer) {
  Temporary temporary{dtype, shape, producer == none ? dag.obstacles[vertex].level : 0,
                      std::numeric_limits<int>::max(), temporary_strides(vertex, shape)};
  for (const Handle id : uses_of[vertex]) {
    const int level = groups[uses[id].group].level;
    temporary.written_at_level =
        std::max(temporary.written_at_level, level + (id == producer ? 0 : 1));
    temporary.last_read_at_level = std::min(temporary.last_read_at_level, level);
    if (id != producer && uses[id].temporary == none)
      uses[id].temporary = static_cast<Handle>(temporaries.size());
  }
  temporaries.push_back(temporary);
  return {true, temporaries.size() - 1, dtype, {shape, temporary.strides}};
}

/// A temporary lies in the order of the tensor that it is computed from. The kernel that writes it
/// then has nothing to transpose, and its stores fill whole cache lines.
Strides Partition::temporary_strides(Handle vertex, const Shape& shape) const {
  if (const std::int8_t inner = dag.obstacles[vertex].inner_axis;
      inner != none && shape == dag.node(vertex).shape) {
    constexpr std::int64_t row_alignment = 8;
    Strides order = row_major_strides(shape);
    for (std::int64_t& stride : order) ++stride;
    order[inner] = 1;
    Shape padded = shape;
    padded[inner] = round_up(shape[inner], row_alignment);
    return dense_strides_like({padded, order});
  }
  const auto is_reshaped = [&](Handle id) { return maps.count_reshapes(uses[id].map) > 0; };
  // No other order suits every reshape.
  if (dag.facts(vertex).product != none || dag.node(vertex).shape != shape ||
      std::ranges::any_of(uses_of[vertex], is_reshaped)) {
    return row_major_strides(shape);
  }
  // Looking only so far beneath it keeps planning linear.
  for (int steps = 16; steps > 0 && dag.node(vertex).shape.size() == shape.size(); --steps) {
    if (const std::optional<Stored> model = dag.find_stored(vertex)) {
      return dense_strides_like({shape, model->layout.strides});
    }
    const Node& node = dag.node(vertex);
    if (!node.as<Node::Reduce>() && !node.as<Node::Result>() && !node.as<Node::Compute>()) break;
    // Of the largest inputs, the cheapest is nearest to a tensor.
    vertex = std::ranges::max(dag.request.graph.inputs(vertex), {}, [&](Handle input) {
      return std::pair(element_count(dag.node(input).shape), -dag.facts(input).cost);
    });
  }
  return row_major_strides(shape);
}

void Partition::store(Handle vertex, Handle producer) {
  const Node& node = dag.node(vertex);
  std::vector<Place> targets;
  for (const DType dtype : rules_of(node).result_dtypes(node))
    targets.push_back(add_temporary(vertex, dtype, node.shape, producer));
  const Handle group = producer != none
                           ? uses[producer].group
                           : group_for(temporaries.back().written_at_level, node.shape, vertex);
  for (std::size_t i = 0; i < targets.size(); ++i) add_store(vertex, group, none, targets[i], i);
}

void Partition::store_part(Handle vertex, Handle use) {
  const Group reader = groups[uses[use].group];
  const int level = std::max(reader.level + 1, dag.obstacles[vertex].level);
  const Place target{true,
                     temporaries.size(),
                     temporary_dtype(dag.node(vertex)),
                     {reader.shape, row_major_strides(reader.shape)}};
  temporaries.push_back({target.dtype, reader.shape, level, reader.level, target.layout.strides});
  uses[use].temporary = static_cast<Handle>(target.position);
  add_store(vertex, group_for(level, reader.shape, vertex), std::exchange(uses[use].map, none),
            target);
}

Place Partition::provide_memory(Handle vertex, int level) {
  const Node& node = dag.node(vertex);
  if (const std::optional<Stored> stored = dag.find_stored(vertex))
    return {false, stored->buffer, node.dtype, stored->layout};
  return provide_copy(vertex, temporary_dtype(node), node.shape,
                      {node.shape, row_major_strides(node.shape)}, level);
}

Place Partition::provide_copy(Handle vertex, DType dtype, const Shape& padded, const Layout& layout,
                              int level) {
  for (auto& [target, written_at_level] : writes_[vertex]) {
    if (!target.is_temporary) continue;
    Temporary& copy = temporaries[target.position];
    if (copy.source == vertex && copy.dtype == dtype && copy.shape == padded &&
        target.layout.strides == layout.strides) {
      copy.written_at_level = written_at_level = std::max(written_at_level, level + 1);
      copy.last_read_at_level = std::min(copy.last_read_at_level, level);
      return target;
    }
  }
  const Place target{true, temporaries.size(), dtype, layout};
  temporaries.push_back({dtype, padded, level + 1, level, {}, vertex});
  request_write(vertex, target, level + 1);
  return target;
}

}  // namespace fusewise::fuse
