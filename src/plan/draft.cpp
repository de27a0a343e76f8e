#include "plan/draft.hpp"

#include <algorithm>
#include <tuple>

#include "core/tensor_data.hpp"
#include "kernel/backend.hpp"
#include "ops/casts.hpp"
#include "ops/indexing.hpp"
#include "plan/factors.hpp"
#include "plan/overwrites.hpp"
#include "plan/partition.hpp"
#include "plan/scratch.hpp"

namespace fusewise::kernel {
namespace {

using TermId = std::uint16_t;

/// Writes out the kernels of one partition, and notes what the next attempt must store.
class Drafter {
 public:
  Drafter(const Request& request, const Dag& dag, std::pmr::vector<bool>& must_store,
          std::pmr::memory_resource& arena)
      : request_(request),
        dag_(dag),
        must_store_(must_store),
        partition_(request, dag, must_store, arena),
        scratch_(lay_out_scratch(partition_.temporaries)),
        draft_{{}, std::pmr::vector<KernelDraft>(&arena), scratch_.bytes},
        term_of_use_(partition_.uses.size(), &arena),
        sums_(partition_.products.size(), &arena),
        exposed_(&arena) {
    add_buffers();
    draft_.kernels.reserve(partition_.groups.size());
    for (const Partition::Group& group : partition_.groups) {
      KernelDraft& kernel = draft_.kernels.emplace_back(
          KernelDraft{group.level,
                      group.turn,
                      {std::pmr::vector<Formula::Term>(&arena)},
                      {group.shape, {}, group.cost, group.axis, group.scatters},
                      std::pmr::vector<ScalarUse>(&arena)});
      kernel.formula.terms.reserve(16);
      kernel.loop.operands.reserve(static_cast<std::size_t>(group.operands));
    }
  }

  /// Absent if some node turned out to need storing.
  std::optional<Draft> finish() && {
    for (Handle vertex = 0; vertex < dag_.size(); ++vertex) {
      for (Handle id = partition_.first_use[vertex]; id != none; id = partition_.uses[id].next) {
        term_of_use_[id] = add_use(vertex, partition_.uses[id]);
      }
    }
    for (const Partition::Store& store : partition_.stores) add_store(store);
    for (const Partition::Scatter& scatter : partition_.scatters) add_scatter(scatter);
    for (std::size_t i = 0; i < sums_.size(); ++i) add_product(partition_.products[i], sums_[i]);
    std::vector<Handle> transposing;
    for (std::size_t i = 0; is_complete_ && i < draft_.kernels.size(); ++i) {
      Loop& loop = draft_.kernels[i].loop;
      // A loop needs an operand, and one that only checks constants has none.
      if (loop.operands.empty())
        add_index(draft_.kernels[i], {loop.extents, row_major_strides(loop.extents)});
      if (partition_.groups[i].folds == 0) flatten_rows(loop);
      if (partition_.groups[i].folds > 0 && transposes(loop))
        transposing.push_back(static_cast<Handle>(i));
    }
    if (!transposing.empty()) store_row_values(transposing);
    if (!is_complete_) return std::nullopt;
    for (const Handle input : find_overwritten(draft_, exposed_)) require_storing(input);
    if (!is_complete_) return std::nullopt;
    if (draft_.kernels.size() > 1) {
      std::ranges::stable_sort(draft_.kernels, {}, [](const KernelDraft& kernel) {
        return std::tuple(-kernel.level, kernel.loop.scatters, kernel.turn);
      });
    }
    return std::move(draft_);
  }

 private:
  /// Elements of `dtype` that `layout` places after `base`.
  struct Memory {
    std::size_t buffer;
    BitAddress base;
    DType dtype;
    Layout layout;
    int repeat = 1;
  };

  /// How an epilogue reads its product.
  struct Sums {
    TermId term;
    Layout layout;
  };

  void add_buffers() {
    std::vector<Buffer>& buffers = draft_.buffers;
    buffers.reserve(5 + request_.destinations.size() + request_.arguments.size());
    buffers.push_back({Buffer::Kind::scratch});
    for (std::size_t i = 0; i < request_.destinations.size(); ++i) {
      buffers.push_back({Buffer::Kind::output, i, request_.destinations[i].address});
    }
    for (std::size_t i = 0; i < request_.arguments.size(); ++i) {
      const auto* tensor = std::get_if<Tensor>(&request_.arguments[i]);
      buffers.push_back({Buffer::Kind::argument, i});
      if (tensor != nullptr) buffers.back().address = tensor->internals().address();
    }
  }

  static TermId add_term(KernelDraft& kernel, const Formula::Term& term) {
    kernel.formula.terms.push_back(term);
    return static_cast<TermId>(kernel.formula.terms.size() - 1);
  }

  Memory memory_of_temporary(std::size_t temporary, const Layout& layout) const {
    return {scratch_buffer, scratch_.offsets[temporary] * 8,
            partition_.temporaries[temporary].dtype, layout};
  }

  Memory memory_of_leaf(Handle leaf, const Layout& layout) {
    const TensorData& data = *dag_.tensor(leaf);
    const BitAddress base = bit_address(data.storage->memory().base);
    if (const auto* parameter = dag_.node(leaf).as<Node::Parameter>()) {
      return {output_buffer(request_.destinations.size()) + parameter->position, base, data.dtype,
              layout};
    }
    draft_.buffers.push_back(
        {Buffer::Kind::captured, 0, base, data.storage, data.footprint().range()});
    return {draft_.buffers.size() - 1, base, data.dtype, layout};
  }

  Memory memory_of(const Partition::Source& source) {
    return source.leaf != none ? memory_of_leaf(source.leaf, source.layout)
                               : memory_of_temporary(source.temporary, source.layout);
  }

  Memory memory_of(const Partition::Target& target) const {
    if (target.is_temporary) return memory_of_temporary(target.position, target.layout);
    const std::size_t buffer = output_buffer(target.position);
    return {buffer, draft_.buffers[buffer].address.value_or(0), target.dtype, target.layout};
  }

  Operand whole_elements(Role role, const Memory& memory) const {
    const Buffer& owner = draft_.buffers[memory.buffer];
    const bool stays_put =
        owner.address && (request_.trace == 0 || owner.kind == Buffer::Kind::captured);
    return {.role = role,
            .bits = traits(memory.dtype).bits,
            .address = memory.base + memory.layout.offset * traits(memory.dtype).bits,
            .strides = memory.layout.strides,
            .buffer = memory.buffer,
            .region = stays_put ? 0 : memory.buffer + 1,
            .repeat = memory.repeat};
  }

  /// Adds an operand for each part of the elements. If an output would overwrite them before they
  /// are read, the vertex `culprit` is stored first.
  std::uint32_t add_operands(KernelDraft& kernel, Role role, const Memory& memory,
                             Handle culprit = none) {
    std::vector<Operand>& operands = kernel.loop.operands;
    const auto first = static_cast<std::uint32_t>(operands.size());
    operands.push_back(whole_elements(role, memory));
    // Libraries take complex numbers whole.
    if (is_complex(memory.dtype) && role != Role::matrix) {
      operands.back().bits /= 2;
      for (std::int64_t& stride : operands.back().strides) stride *= 2;
      operands.push_back(operands.back());
      operands.back().address += operands.back().bits;
    }
    for (std::size_t i = first; is_exposed(kernel, memory.buffer, culprit) && i < operands.size();
         ++i) {
      exposed_.push_back({culprit, &kernel, i});
    }
    return first;
  }

  static bool is_exposed(const KernelDraft& kernel, std::size_t buffer, Handle culprit) {
    return culprit != none && kernel.level == 0 && buffer != scratch_buffer;
  }

  static TermId add_index(KernelDraft& kernel, const Layout& layout, int group = 1) {
    const auto slot = static_cast<std::uint32_t>(kernel.loop.operands.size());
    kernel.loop.operands.push_back({.role = Role::index,
                                    .bits = 64,
                                    .address = layout.offset,
                                    .strides = layout.strides,
                                    .index_group = group});
    return add_term(kernel, {.kind = Formula::Kind::index, .dtype = int64, .slot = slot});
  }

  Layout locate(Handle viewpoint, Layout layout) {
    if (const Handle source = partition_.viewpoints.locate(viewpoint, layout); source != none) {
      require_storing(source);
    }
    return layout;
  }

  void require_storing(Handle vertex) {
    must_store_[vertex] = true;
    is_complete_ = false;
  }

  TermId add_use(Handle vertex, const Partition::Use& use) {
    KernelDraft& kernel = draft_.kernels[use.group];
    const Node& node = dag_.node(vertex);
    if (use.temporary != none) return add_temporary_load(kernel, use, node);
    if (node.as<Node::Matmul>() != nullptr) return add_sums(kernel, use, node);
    if (node.as<Node::Gather>() != nullptr) return add_gather(kernel, vertex, use);
    if (const auto* index = node.as<Node::Index>()) {
      const Layout layout = locate(use.viewpoint, {node.shape, row_major_strides(node.shape)});
      return add_index(kernel, layout, index->group);
    }
    if (node.inputs.empty()) {
      return add_load(kernel, use, memory_of_leaf(vertex, dag_.tensor(vertex)->layout), vertex);
    }

    if (const auto* reduce = node.as<Node::Reduce>()) {
      const TermId input = term_of(kernel, use.inputs[0], node.inputs[0], node.dtype);
      return add_term(kernel,
                      {Formula::Kind::fold, node.dtype, 1, 0, {input}, nullptr, reduce->fold});
    }
    const auto* compute = node.as<Node::Compute>();
    if (compute == nullptr || use.is_checked_already)
      return term_of(kernel, use.inputs[0], node.inputs[0], node.dtype);
    Formula::Term term{.kind = Formula::Kind::compute, .dtype = node.dtype, .compute = compute};
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      term.inputs[term.arity++] =
          term_of(kernel, use.inputs[i], node.inputs[i], compute->operand_dtypes[i]);
    }
    if (is_check(node)) term.inputs[term.arity++] = fault_term_of(kernel);
    return add_term(kernel, term);
  }

  static TermId fault_term_of(KernelDraft& kernel) {
    kernel.loop.checks = true;
    if (!kernel.fault_term) {
      kernel.fault_term = add_term(
          kernel, {.kind = Formula::Kind::scalar, .dtype = uint64, .slot = kernel.scalar_words++});
    }
    return *kernel.fault_term;
  }

  /// The term of a use, or of the scalar `node` where there is no use.
  TermId term_of(KernelDraft& kernel, Handle use, const NodePtr& node, DType dtype) {
    return use != none ? term_of_use_[use] : add_scalar(kernel, node, dtype);
  }

  static TermId add_scalar(KernelDraft& kernel, const NodePtr& node, DType dtype) {
    dtype = traits(dtype).compute;
    for (const ScalarUse& scalar : kernel.scalars) {
      if (*scalar.node == node && scalar.dtype == dtype) return scalar.term;
    }
    const TermId term = add_term(
        kernel, {.kind = Formula::Kind::scalar, .dtype = dtype, .slot = kernel.scalar_words});
    kernel.scalars.push_back({&node, dtype, term});
    kernel.scalar_words += count_parts(dtype);
    return term;
  }

  TermId add_load(KernelDraft& kernel, const Partition::Use& use, Memory memory, Handle culprit) {
    const Viewpoints& viewpoints = partition_.viewpoints;
    const Partition::Group& group = partition_.groups[use.group];
    const Layout own = memory.layout;
    if (const Handle source = viewpoints.locate(use.viewpoint, memory.layout); source != none) {
      const auto repeating = group.axis && group.folds > 0
                                 ? viewpoints.locate_repeating(use.viewpoint, own, *group.axis)
                                 : std::nullopt;
      if (repeating) {
        memory.layout = repeating->layout;
        memory.repeat = repeating->repeat;
      } else {
        require_storing(source);
      }
    }
    const std::uint32_t slot = add_operands(kernel, Role::load, memory, culprit);
    return add_term(kernel, {.kind = Formula::Kind::load, .dtype = memory.dtype, .slot = slot});
  }

  TermId add_temporary_load(KernelDraft& kernel, const Partition::Use& use, const Node& node) {
    const Partition::Temporary& temporary = partition_.temporaries[use.temporary];
    const Memory memory = memory_of_temporary(use.temporary, {temporary.shape, temporary.strides});
    const TermId load = add_load(kernel, use, memory, none);
    if (kind_of(memory.dtype) == kind_of(node.dtype)) return load;
    // A library multiplied int8 in floats.
    static constexpr Node::Compute to_int32{&ops::astype_definition, 0, {int32}};
    return add_term(kernel, {Formula::Kind::compute, int32, 1, 0, {load}, &to_int32});
  }

  /// The address that `index` names along an axis, in a loop that sees `shape` from `viewpoint`.
  TermId add_address(KernelDraft& kernel, Role role, const Memory& memory, std::size_t axis,
                     TermId index, const Shape& shape, Handle viewpoint) {
    static constexpr Node::Compute address{
        &ops::address_definition, 0, {int64, int64, int64, int64, int64, int64}};
    const Window& window = kernel.windows.emplace_back(
        Window{whole_elements(role, memory), memory.layout.shape, axis, kernel.scalar_words});
    const Layout lines = window.lines();
    const TermId line =
        add_index(kernel, locate(viewpoint, View::broadcast(lines.shape, shape).of(lines)));
    Formula::Term term{Formula::Kind::compute, uint64, 2, 0, {index, line}, &address};
    for (int word = 0; word < Window::words; ++word) {
      term.inputs[term.arity++] = add_term(
          kernel, {.kind = Formula::Kind::scalar, .dtype = int64, .slot = kernel.scalar_words++});
    }
    return add_term(kernel, term);
  }

  TermId add_gather(KernelDraft& kernel, Handle vertex, const Partition::Use& use) {
    static constexpr Node::Compute fetch{&ops::fetch_definition, 0, {uint64}};
    const Node& node = dag_.node(vertex);
    const Memory memory = memory_of(partition_.sources[use.inputs[1]]);
    if (is_exposed(kernel, memory.buffer, vertex)) {
      exposed_.push_back({vertex, &kernel, kernel.windows.size(), true});
    }
    const TermId address = add_address(kernel, Role::gather, memory, node.as<Node::Gather>()->axis,
                                       term_of_use_[use.inputs[0]], node.shape, use.viewpoint);
    return add_term(kernel, {Formula::Kind::compute, memory.dtype, 1, 0, {address}, &fetch});
  }

  void add_scatter(const Partition::Scatter& scatter) {
    static constexpr Node::Compute claim{&ops::claim_definition, 0, {uint64, int64}};
    KernelDraft& kernel = draft_.kernels[scatter.group];
    const Node& node = dag_.node(scatter.vertex);
    const auto* put = node.as<Node::Scatter>();
    const Shape& shape = kernel.loop.extents;
    const TermId address = add_address(kernel, Role::scatter, memory_of(scatter.target),
                                       put != nullptr ? put->axis : node.as<Node::Winners>()->axis,
                                       term_of_use_[scatter.indices], shape, none);
    const TermId position = add_index(kernel, {shape, row_major_strides(shape), 1});
    if (put == nullptr) {
      add_term(kernel, {Formula::Kind::compute, uint32, 2, 0, {address, position}, &claim});
      return;
    }
    const TermId value = term_of_use_[scatter.values];
    add_term(kernel,
             {Formula::Kind::compute, node.dtype, 3, 0, {address, value, position}, &put->write});
    Alias& alias = draft_.aliases.emplace_back(Alias{scatter.target.position, {}});
    if (const auto* parameter = dag_.node(scatter.leaf).as<Node::Parameter>()) {
      alias.argument = parameter->position;
    }
  }

  TermId add_sums(KernelDraft& kernel, const Partition::Use& use, const Node& node) {
    const Handle product = partition_.groups[use.group].product;
    const TermId term = add_term(kernel, {.kind = Formula::Kind::product,
                                          .dtype = partition_.products[product].format.sums()});
    sums_[product] = {term, locate(use.viewpoint, {node.shape, row_major_strides(node.shape)})};
    return term;
  }

  /// Turns a finished kernel into the epilogue of its product, if the back end takes it.
  void add_product(const Partition::Product& planned, const Sums& sums) {
    KernelDraft& kernel = draft_.kernels[planned.group];
    Loop& loop = kernel.loop;
    const Node& node = dag_.node(planned.vertex);
    const auto is_located = [&](const Operand& operand) {
      return operand.strides.size() == loop.rank();
    };
    // Where strides could not follow a reshape, the next attempt has other kernels.
    if (sums.layout.shape != loop.extents || !std::ranges::all_of(loop.operands, is_located))
      return;
    if (!align_with_product(loop, sums.layout, node.shape, node.inputs[0]->shape.back())) {
      return require_storing(planned.vertex);
    }
    kernel.formula.terms[sums.term].slot = static_cast<std::uint32_t>(loop.operands.size());
    for (const Side side : sides) {
      Memory memory = memory_of(planned.factors[side]);
      memory.layout = factor_in_loop(memory.layout, side, loop.extents);
      add_operands(kernel, Role::matrix, memory);
    }

    Product& product = kernel.product.emplace(Product{node.as<Node::Matmul>()->options,
                                                      planned.format, kernel.formula.as_epilogue(),
                                                      kernel.formula.terms.back().dtype});
    simplify_product(loop, product);
    // Only now do the factors have their places: a transposed product has swapped them.
    for (const Side side : sides) {
      const std::size_t position = ProductLoop{loop}.position_of(side);
      if (is_exposed(kernel, loop.operands[position].buffer, planned.vertex)) {
        exposed_.push_back({planned.vertex, &kernel, position});
      }
    }
    const std::optional<ProductNeeds> needs = (*request_.backend).needs_of(loop, product);
    if (!needs) return require_storing(planned.vertex);
    if (needs->workspace_bytes > 0) {
      add_operands(kernel, Role::workspace,
                   {scratch_buffer,
                    scratch_.bytes * 8,
                    uint8,
                    {loop.extents, Strides::filled(loop.rank(), 0)}});
      draft_.reserve_workspace(needs->workspace_bytes);
    }
  }

  void add_store(const Partition::Store& store) {
    KernelDraft& kernel = draft_.kernels[store.group];
    const TermId value = store.use != none
                             ? term_of_use_[store.use]
                             : add_scalar(kernel, *store.scalar, (*store.scalar)->dtype);
    const std::uint32_t slot = add_operands(kernel, Role::store, memory_of(store.target));
    add_term(kernel, {Formula::Kind::store, store.target.dtype, 1, slot, {value}});
  }

  /// Only plain loops transpose at memory speed, so these groups leave their folds to others.
  void store_row_values(std::span<const Handle> groups) {
    using enum Partition::Sight;
    for (Handle vertex = 0; vertex < dag_.size(); ++vertex) {
      const Node& node = dag_.node(vertex);
      for (Handle id = partition_.first_use[vertex]; id != none; id = partition_.uses[id].next) {
        const Partition::Use& use = partition_.uses[id];
        if (use.temporary != none || use.sight != many_elements || node.reduction == nullptr ||
            !std::ranges::binary_search(groups, use.group)) {
          continue;
        }
        // A scatter is its last input, and a gather computes only its first.
        if (node.as<Node::Scatter>() != nullptr) continue;
        const std::size_t count = node.as<Node::Gather>() != nullptr ? 1 : node.inputs.size();
        for (std::size_t i = 0; i < count; ++i) {
          const Handle input = dag_.input(vertex, i);
          if (node.inputs[i]->reduction != nullptr && !must_store_[input] &&
              partition_.uses[use.inputs[i]].sight == own_element) {
            require_storing(input);
          }
        }
      }
    }
  }

  const Request& request_;
  const Dag& dag_;
  std::pmr::vector<bool>& must_store_;
  const Partition partition_;
  const ScratchLayout scratch_;
  Draft draft_;
  std::pmr::vector<TermId> term_of_use_;
  /// For each of the partition's products.
  std::pmr::vector<Sums> sums_;
  std::pmr::vector<ExposedRead> exposed_;
  bool is_complete_ = true;
};

}  // namespace

Draft draft(const Request& request, std::pmr::memory_resource& arena) {
  const Dag dag(request, arena);
  std::pmr::vector<bool> must_store(static_cast<std::size_t>(dag.size()), false, &arena);
  for (int attempt = 1;; ++attempt) {
    if (std::optional<Draft> result = Drafter(request, dag, must_store, arena).finish()) {
      return std::move(*result);
    }
    // Each temporary may defeat another reshape. Giving up on all of them bounds the attempts.
    constexpr int patience = 4;
    for (Handle vertex = 0; attempt == patience && vertex < dag.size(); ++vertex) {
      if (dag.node(vertex).as<Node::Reshape>() == nullptr || dag.input(vertex, 0) == none) continue;
      must_store[dag.input(vertex, 0)] = true;
    }
  }
}

}  // namespace fusewise::kernel
