#include <tuple>

#include "fuse/rules.hpp"

namespace fusewise::fuse {

Builder::Builder(const Partition& planned)
    : partition(planned),
      scratch_(lay_out_scratch(planned.temporaries)),
      term_of_use_(planned.uses.size()),
      scalars_(planned.groups.size()) {
  const Dag& dag = partition.dag;
  sequence.workspace_offset = sequence.scratch_bytes = scratch_.bytes;
  sequence.distances.assign(dag.request.neighbours.begin(), dag.request.neighbours.end());
  sequence.kernels.reserve(partition.groups.size());
  for (const Group& group : partition.groups) {
    Kernel& kernel = sequence.kernels.emplace_back(
        Kernel{group.level, group.turn, {group.shape, {}, group.cost, {}, group.scatters}});
    kernel.formula.terms.reserve(16);
    kernel.loop.operands.reserve(static_cast<std::size_t>(group.operands));
  }

  for (Handle vertex = 0; vertex < dag.size(); ++vertex) {
    for (const Handle id : partition.uses_of[vertex]) {
      const Use& use = partition.uses[id];
      term_of_use_[id] = use.temporary != none
                             ? add_temporary_loads(use, vertex)
                             : rules_of(dag.node(vertex)).build(*this, vertex, use);
    }
  }
  add_stores();
  for (const Partition::Scatter& scatter : partition.scatters) build_scatter(*this, scatter);
  for (const Partition::Contraction& contraction : partition.contractions)
    build_contraction(*this, contraction);
  for (const Partition::AttentionPlan& plan : partition.attentions) build_attention(*this, plan);
  for (const Partition::SortPlan& plan : partition.sorts) build_sort(*this, plan);
  if (obstacles.empty()) finish_loops();
}

void Builder::add_stores() {
  for (const auto& [vertex, group, target, use, result, is_summed, run_reducer] :
       partition.stores) {
    if (run_reducer) continue;
    const auto value =
        static_cast<TermId>(term_of(group, use, vertex, partition.dag.node(vertex).dtype) + result);
    Operand store = operand_of(Role::store, target);
    if (is_summed)
      store.summed_rows = static_cast<std::uint8_t>(partition.groups[group].sums.value().run);
    if (!target.is_temporary)
      sequence.output_level = std::max(sequence.output_level, partition.groups[group].level);
    const std::uint32_t position = add_operands(group, store, target.dtype);
    add_term(group, {Formula::Kind::store, target.dtype, 1, position, {value}});
  }
}

TermId Builder::add_term(Handle group, const Term& term) {
  return static_cast<TermId>(append(sequence.kernels[group].formula.terms, term));
}

TermId Builder::add_compute(Handle group, const ops::Application& compute, DType dtype,
                            std::span<const TermId> inputs) {
  Term term{.kind = Formula::Kind::compute, .dtype = dtype, .compute = compute};
  for (const TermId input : inputs) term.inputs[term.arity++] = input;
  return add_term(group, term);
}

TermId Builder::add_word(Handle group, DType dtype) {
  std::uint32_t& words = sequence.kernels[group].scalar_words;
  return add_term(
      group, {Formula::Kind::scalar, dtype, 0, std::exchange(words, words + count_parts(dtype))});
}

TermId Builder::find_words(Handle group, IndexedOperand operand) {
  Kernel& kernel = sequence.kernels[group];
  for (const IndexedOperand& known : kernel.indexed) {
    if (known.memory.role == Role::gather && operand.memory.role == Role::gather &&
        known.memory.origin == operand.memory.origin) {
      return known.first_term;
    }
  }
  operand.first_term = add_word(group, int64);
  for (int word = 1; word < IndexedOperand::words; ++word) add_word(group, int64);
  return kernel.indexed.emplace_back(operand).first_term;
}

TermId Builder::find_constant(Handle group, Handle vertex, std::size_t purpose,
                              std::int64_t value) {
  const auto [entry, is_new] = constants_.try_emplace({group, vertex, purpose, value});
  if (is_new) {
    Kernel& kernel = sequence.kernels[group];
    kernel.scalars.push_back({Scalar(value), int64, kernel.scalar_words});
    entry->second = add_word(group, int64);
  }
  return entry->second;
}

TermId Builder::find_index(Handle group, const Operand& index) {
  const Kernel& kernel = sequence.kernels[group];
  const auto found = std::ranges::find_if(kernel.formula.terms, [&](const Term& term) {
    return term.kind == Formula::Kind::index && kernel.loop.operands[term.position] == index;
  });
  if (found != kernel.formula.terms.end())
    return static_cast<TermId>(found - kernel.formula.terms.begin());
  return add_term(group, {Formula::Kind::index, int64, 0, add_operands(group, index, int64)});
}

TermId Builder::add_index(Handle group, const Layout& layout, int block) {
  const Operand index{.role = Role::index,
                      .bits = 64,
                      .address = layout.offset,
                      .strides = layout.strides,
                      .index_block = block};
  return add_term(group, {Formula::Kind::index, int64, 0, add_operands(group, index, int64)});
}

bool Builder::locate_repeating(Handle id, Handle map, Layout layout, Operand& operand) const {
  const Group& group = partition.groups[id];
  const std::size_t rank = group.shape.size();
  AxisSet allowed;
  if (group.prologue_of) {
    if (group.attention_part != Part::coverage) allowed.set(rank - 1).set(rank - 2);
  } else if (group.axes.size() == 1 && (group.reductions > 0 || group.sums)) {
    allowed.set(group.axes[0]);
  }
  const auto found = partition.maps.locate_repeating(map, layout, allowed);
  if (!found) return false;
  operand.address += (found->layout.offset - layout.offset) * operand.address_step();
  operand.strides = found->layout.strides;
  const auto repeat = [&](std::size_t axis) {
    return static_cast<std::int16_t>(found->repeats[axis]);
  };
  if (!group.prologue_of) {
    operand.repeat = repeat(group.axes[0]);
  } else if (group.prologue_of == Side::left) {
    operand.row_repeat = repeat(rank - 2);
    operand.repeat = repeat(rank - 1);
  } else {
    operand.repeat = repeat(rank - 2);
    operand.column_repeat = repeat(rank - 1);
  }
  return true;
}

Builder::PagedIndex Builder::add_paged_index(Handle group, Handle map, const Layout& layout) {
  Layout located = layout;
  const Handle reshaped = partition.maps.locate(map, located);
  if (reshaped != none && partition.groups[group].attention_part) {
    for (const auto& [even, jumps] : split_pages(layout)) {
      Operand operand{.role = Role::index, .bits = 64, .address = jumps.offset, .strides = {}};
      if (Layout own = even;
          partition.maps.locate(map, own) == none && locate_repeating(group, map, jumps, operand)) {
        const TermId jump =
            add_term(group, {Formula::Kind::index, int64, 0, add_operands(group, operand, int64)});
        return {add_index(group, own), jump};
      }
    }
  }
  if (reshaped != none) cannot_locate(group, reshaped);
  return {add_index(group, located)};
}

TermId Builder::add_load(const Use& use, const Place& place, Handle origin) {
  Place located = place;
  const Handle source = partition.maps.locate(use.map, located.layout);
  Operand operand = operand_of(Role::load, source == none ? located : place, origin);
  if (source != none && !locate_repeating(use.group, use.map, place.layout, operand))
    cannot_locate(use.group, source);
  return add_term(use.group, {Formula::Kind::load, place.dtype, 0,
                              add_operands(use.group, operand, place.dtype)});
}

TermId Builder::add_sums(const Use& use, Handle vertex, DType dtype, std::uint32_t position) {
  const Shape& shape = partition.dag.node(vertex).shape;
  const TermId term = add_term(use.group, {Formula::Kind::product, dtype, 0, position});
  sums[vertex] = {term, locate(use.group, use.map, {shape, row_major_strides(shape)})};
  return term;
}

TermId Builder::absorb(Handle group, Handle other) {
  Kernel& kernel = sequence.kernels[group];
  const Kernel& part = sequence.kernels[other];
  const auto first_term = static_cast<TermId>(kernel.formula.terms.size());
  for (Term term : part.formula.terms) {
    for (TermId& input : std::span(term.inputs).first(term.arity)) input += first_term;
    if (term.has_operand()) term.position += kernel.loop.operands.size();
    if (term.kind == Formula::Kind::scalar) term.position += kernel.scalar_words;
    kernel.formula.terms.push_back(term);
  }
  if (part.fault_term && kernel.fault_term) {
    kernel.formula.terms[first_term + *part.fault_term] = kernel.formula.terms[*kernel.fault_term];
  } else if (part.fault_term) {
    kernel.fault_term = first_term + *part.fault_term;
    kernel.loop.checks = true;
  }
  std::ranges::copy(part.loop.operands, std::back_inserter(kernel.loop.operands));
  for (const IndexedOperand& indexed : part.indexed)
    kernel.indexed.emplace_back(indexed).first_term += first_term;
  for (const ScalarArgument& scalar : part.scalars)
    kernel.scalars.emplace_back(scalar).word += kernel.scalar_words;
  kernel.scalar_words += part.scalar_words;
  return first_term;
}

TermId Builder::add_temporary_loads(const Use& use, Handle vertex) {
  const Node& node = partition.dag.node(vertex);
  const std::size_t first = use.temporary, count = rules_of(node).result_dtypes(node).size();
  TermId last = 0;
  for (std::size_t i = first; i < first + count; ++i) {
    const Temporary& temporary = partition.temporaries[i];
    last = add_load(use, {true, i, temporary.dtype, {temporary.shape, temporary.strides}}, vertex);
  }
  return last + 1 - count;
}

TermId Builder::term_of(Handle group, Handle use, Handle vertex, DType dtype) {
  return use != none ? term_of_use_[use] : add_scalar(group, vertex, traits(dtype).compute);
}

TermId Builder::add_scalar(Handle group, Handle vertex, DType dtype) {
  Kernel& kernel = sequence.kernels[group];
  for (const auto& [known, term] : scalars_[group]) {
    if (known == vertex && kernel.formula.terms[term].dtype == dtype) return term;
  }
  const Node& node = partition.dag.node(vertex);
  if (const Scalar* constant = node.as<Scalar>()) {
    kernel.scalars.push_back({*constant, dtype, kernel.scalar_words});
  } else if (const auto* parameter = node.as<Node::Parameter>()) {
    kernel.scalars.push_back(
        {ScalarArgument::Variable{parameter->position, false}, dtype, kernel.scalar_words});
  } else {
    const auto [entry, is_new] = computed_positions_.try_emplace(vertex, computed.size());
    if (is_new) computed.push_back(partition.dag.request.graph.expr(vertex));
    kernel.scalars.push_back(
        {ScalarArgument::Variable{entry->second, true}, dtype, kernel.scalar_words});
  }
  return scalars_[group].emplace_back(vertex, add_word(group, dtype)).second;
}

Operand Builder::operand_of(Role role, const Place& place, Handle origin) const {
  const Request& request = partition.dag.request;
  const std::size_t buffer = place.is_temporary ? scratch_buffer : place.position;
  const BitAddress base =
      place.is_temporary ? 8 * scratch_.offsets[place.position] : request.buffers[buffer].address;
  return {.role = role,
          .bits = traits(place.dtype).bits,
          .address = base + place.layout.offset * traits(place.dtype).bits,
          .strides = place.layout.strides,
          .buffer = buffer,
          .anchor = anchor_of(request, buffer),
          .origin = origin,
          .temporary = place.is_temporary ? static_cast<Handle>(place.position) : none};
}

std::uint32_t Builder::add_operands(Handle group, const Operand& whole, DType dtype) {
  std::vector<Operand>& operands = sequence.kernels[group].loop.operands;
  const Handle first = append(operands, whole);
  if (is_complex(dtype)) {
    operands.back().bits /= 2;
    for (std::int64_t& stride : operands.back().strides) stride *= 2;
    operands.push_back(operands.back());
    operands.back().address += operands.back().bits;
  }
  return first;
}

Layout Builder::locate(Handle group, Handle map, Layout layout) {
  if (const Handle source = partition.maps.locate(map, layout); source != none)
    cannot_locate(group, source);
  return layout;
}

bool Builder::is_located(Handle group, const Layout& layout) const {
  const Loop& loop = sequence.kernels[group].loop;
  return layout.shape == loop.extents &&
         std::ranges::all_of(loop.operands, [&](const Operand& operand) {
           return operand.strides.size() == loop.rank();
         });
}

void Builder::cannot_locate(Handle group, Handle reshaped) {
  // One copy of the whole factor is better than a temporary that a prologue goes on from.
  if (partition.groups[group].prologue_of && !partition.groups[group].attention_part) {
    failed_prologues.insert(group);
  } else {
    must_store(reshaped);
  }
}

void Builder::finish_loops() {
  for (Handle id = 0; id < std::ssize(sequence.kernels); ++id) {
    const Group& group = partition.groups[id];
    Loop& loop = sequence.kernels[id].loop;
    // A loop needs an operand, and one that only checks constants has none.
    if (loop.operands.empty()) add_index(id, {loop.extents, row_major_strides(loop.extents)});
    if (group.sums) swap_axes(loop, 0, group.sums->axis);
    if (group.has_rows()) set_reduced_axes(loop, group.axes);
    if (group.reductions == 0) flatten_rows(loop);
    if (!group.scan) continue;
    if (group.scan->is_reversed) reverse_axis(loop, group.scan->axis);
    loop.reduced = group.scan->axis;
    loop.scans = true;
  }
  find_slow_loops(*this);
  if (sequence.kernels.size() == 1) return;
  std::erase_if(sequence.kernels, [&](const Kernel& kernel) {
    return partition.groups[&kernel - sequence.kernels.data()].is_absorbed();
  });
  std::ranges::stable_sort(sequence.kernels, {}, [](const Kernel& kernel) {
    return std::tuple(-kernel.level, kernel.loop.scatters, kernel.turn);
  });
}

}  // namespace fusewise::fuse
