#include "plan/draft.hpp"

#include <algorithm>

#include "core/tensor_data.hpp"
#include "ops/casts.hpp"
#include "plan/backend.hpp"
#include "plan/factors.hpp"
#include "plan/partition.hpp"
#include "plan/scratch.hpp"

namespace fusewise::plan {
namespace {

using TermId = std::uint16_t;

bool stores_any(const Loop& loop, bool per_row) {
  return std::ranges::any_of(loop.operands, [&](const Operand& operand) {
    return operand.role == Role::store && loop.is_per_row(operand) == per_row;
  });
}

/// A row program that was left with no fold is a plain loop, if its stores are of one kind.
void flatten_rows(Loop& loop) {
  if (!loop.reduced) return;
  if (!stores_any(loop, /*per_row=*/false)) {
    loop.extents[*loop.reduced] = 1;
  } else if (stores_any(loop, /*per_row=*/true)) {
    return;
  }
  loop.reduced.reset();
}

/// Whether a large row program writes its elements in another order than it reads them.
bool transposes(const Loop& rows) {
  constexpr std::int64_t min_size = 1 << 16, min_run_bytes = 32;
  if (rows.size() < min_size || !stores_any(rows, /*per_row=*/false)) return false;
  Loop plain{rows.extents, rows.operands};
  std::erase_if(plain.operands, [&](const Operand& operand) {
    return rows.is_per_row(operand) ||
           (operand.role != Role::store && 8 * rows.bytes_of(operand) < rows.bytes());
  });
  simplify(plain);
  return std::ranges::any_of(plain.operands, [&](const Operand& operand) {
    return crossing_axis(plain, operand, min_run_bytes).has_value();
  });
}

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
      KernelDraft& kernel =
          draft_.kernels.emplace_back(KernelDraft{group.level,
                                                  {std::pmr::vector<Formula::Term>(&arena)},
                                                  {group.shape, {}, group.cost, group.axis},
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
    for (std::size_t i = 0; i < sums_.size(); ++i) add_product(partition_.products[i], sums_[i]);
    std::vector<Handle> transposing;
    for (std::size_t i = 0; is_complete_ && i < draft_.kernels.size(); ++i) {
      Loop& loop = draft_.kernels[i].loop;
      if (partition_.groups[i].folds == 0) flatten_rows(loop);
      if (partition_.groups[i].folds > 0 && transposes(loop))
        transposing.push_back(static_cast<Handle>(i));
    }
    if (!transposing.empty()) store_row_values(transposing);
    if (is_complete_) copy_overwritten_inputs();
    if (!is_complete_) return std::nullopt;
    if (draft_.kernels.size() > 1) {
      std::ranges::stable_sort(draft_.kernels, std::greater(), &KernelDraft::level);
    }
    return std::move(draft_);
  }

 private:
  /// A load of an input by a kernel that runs while outputs are being written.
  struct Exposed {
    Handle vertex;
    const KernelDraft* kernel;
    std::size_t operand;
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

  /// Adds an operand for each part of the elements that `layout` places after `base`.
  std::uint32_t add_operands(KernelDraft& kernel, Role role, std::size_t buffer, BitAddress base,
                             DType dtype, const Layout& layout) const {
    const Buffer& owner = draft_.buffers[buffer];
    const bool stays_put =
        owner.address && (request_.trace == 0 || owner.kind == Buffer::Kind::captured);
    std::vector<Operand>& operands = kernel.loop.operands;
    const auto first = static_cast<std::uint32_t>(operands.size());
    operands.push_back({.role = role,
                        .bits = traits(real_dtype(dtype)).bits,
                        .address = base + layout.offset * traits(dtype).bits,
                        .strides = layout.strides,
                        .buffer = buffer,
                        .region = stays_put ? 0 : buffer + 1});
    if (role == Role::factor) {
      operands.back().bits = traits(dtype).bits;  // Libraries take complex numbers whole.
    } else if (is_complex(dtype)) {
      for (std::int64_t& stride : operands.back().strides) stride *= 2;
      operands.push_back(operands.back());
      operands.back().address += operands.back().bits;
    }
    return first;
  }

  Layout locate(const Partition::Use& use, Layout layout) {
    if (const Handle source = partition_.viewpoints.locate(use.viewpoint, layout); source != none) {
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
    if (const auto* index = node.as<Node::Index>()) {
      const Layout layout = locate(use, {node.shape, row_major_strides(node.shape)});
      const auto slot = static_cast<std::uint32_t>(kernel.loop.operands.size());
      kernel.loop.operands.push_back({.role = Role::index,
                                      .bits = 64,
                                      .address = layout.offset,
                                      .strides = layout.strides,
                                      .index_group = index->group});
      return add_term(kernel, {.kind = Formula::Kind::index, .dtype = int64, .slot = slot});
    }
    if (node.inputs.empty()) return add_input_load(kernel, vertex, use);

    if (const auto* reduce = node.as<Node::Reduce>()) {
      const TermId input = term_of(kernel, use.inputs[0], node.inputs[0], node.dtype);
      return add_term(kernel,
                      {Formula::Kind::fold, node.dtype, 1, 0, {input}, nullptr, reduce->fold});
    }
    const auto* compute = node.as<Node::Compute>();
    if (compute == nullptr) return term_of(kernel, use.inputs[0], node.inputs[0], node.dtype);
    Formula::Term term{.kind = Formula::Kind::compute, .dtype = node.dtype, .compute = compute};
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      term.inputs[term.arity++] =
          term_of(kernel, use.inputs[i], node.inputs[i], compute->operand_dtypes[i]);
    }
    return add_term(kernel, term);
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

  TermId add_temporary_load(KernelDraft& kernel, const Partition::Use& use, const Node& node) {
    const Partition::Temporary& temporary = partition_.temporaries[use.temporary];
    const std::uint32_t slot = add_operands(
        kernel, Role::load, scratch_buffer, scratch_.offsets[use.temporary] * 8, temporary.dtype,
        locate(use, {temporary.shape, row_major_strides(temporary.shape)}));
    const TermId load =
        add_term(kernel, {.kind = Formula::Kind::load, .dtype = temporary.dtype, .slot = slot});
    if (kind_of(temporary.dtype) == kind_of(node.dtype)) return load;
    // A library multiplied int8 in floats.
    static constexpr Node::Compute to_int32{&ops::astype_definition, 0, {int32}};
    return add_term(kernel, {Formula::Kind::compute, int32, 1, 0, {load}, &to_int32});
  }

  /// If an output would overwrite these elements of a leaf, the vertex `culprit` is stored first.
  std::uint32_t add_input(KernelDraft& kernel, Role role, const Node& leaf, const Layout& layout,
                          Handle culprit) {
    const auto* parameter = leaf.as<Node::Parameter>();
    const TensorData& data = *tensor_of(leaf, request_);
    const BitAddress base = bit_address(data.storage->memory().base);
    std::size_t buffer = draft_.buffers.size();
    if (parameter != nullptr) {
      buffer = output_buffer(request_.destinations.size()) + parameter->position;
    } else {
      draft_.buffers.push_back({Buffer::Kind::captured, 0, base, data.storage});
    }
    const std::uint32_t slot = add_operands(kernel, role, buffer, base, data.dtype, layout);
    for (std::size_t i = slot; kernel.level == 0 && i < kernel.loop.operands.size(); ++i) {
      exposed_.push_back({culprit, &kernel, i});
    }
    return slot;
  }

  TermId add_input_load(KernelDraft& kernel, Handle vertex, const Partition::Use& use) {
    const Node& node = dag_.node(vertex);
    const Layout layout = locate(use, tensor_of(node, request_)->layout);
    const std::uint32_t slot = add_input(kernel, Role::load, node, layout, vertex);
    return add_term(kernel, {.kind = Formula::Kind::load, .dtype = node.dtype, .slot = slot});
  }

  TermId add_sums(KernelDraft& kernel, const Partition::Use& use, const Node& node) {
    const Handle product = partition_.groups[use.group].product;
    const TermId term = add_term(kernel, {.kind = Formula::Kind::product,
                                          .dtype = partition_.products[product].format.sums()});
    sums_[product] = {term, locate(use, {node.shape, row_major_strides(node.shape)})};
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
      const auto& [leaf, temporary, own_layout] = planned.factors[side];
      const Layout layout = factor_in_loop(own_layout, side, loop.extents);
      if (leaf != none) {
        add_input(kernel, Role::factor, dag_.node(leaf), layout, planned.vertex);
      } else {
        add_operands(kernel, Role::factor, scratch_buffer, scratch_.offsets[temporary] * 8,
                     planned.format.dtypes[side], layout);
      }
    }

    Product& product = kernel.product.emplace(Product{node.as<Node::Matmul>()->options,
                                                      planned.format, kernel.formula.as_epilogue(),
                                                      kernel.formula.terms.back().dtype});
    simplify_product(loop, product);
    const std::optional<ProductNeeds> needs = backend_of(request_.device).needs_of(loop, product);
    if (!needs) return require_storing(planned.vertex);
    if (needs->workspace_bytes > 0) {
      add_operands(kernel, Role::workspace, scratch_buffer, scratch_.bytes * 8, uint8,
                   {loop.extents, Strides::filled(loop.rank(), 0)});
      draft_.reserve_workspace(needs->workspace_bytes);
    }
  }

  void add_store(const Partition::Store& store) {
    KernelDraft& kernel = draft_.kernels[store.group];
    const Partition::Target& target = store.target;
    const std::size_t buffer =
        target.is_temporary ? scratch_buffer : output_buffer(target.position);
    const BitAddress base = target.is_temporary ? scratch_.offsets[target.position] * 8
                                                : draft_.buffers[buffer].address.value_or(0);
    const TermId value = store.use != none
                             ? term_of_use_[store.use]
                             : add_scalar(kernel, *store.scalar, (*store.scalar)->dtype);
    add_term(kernel, {Formula::Kind::store,
                      target.dtype,
                      1,
                      add_operands(kernel, Role::store, buffer, base, target.dtype, target.layout),
                      {value}});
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
        for (std::size_t i = 0; i < node.inputs.size(); ++i) {
          const Handle input = dag_.input(vertex, i);
          if (node.inputs[i]->reduction != nullptr && !must_store_[input] &&
              partition_.uses[use.inputs[i]].sight == own_element) {
            require_storing(input);
          }
        }
      }
    }
  }

  void copy_overwritten_inputs() {
    for (const KernelDraft& writer : draft_.kernels) {
      for (const Operand& store : writer.loop.operands) {
        if (store.role != Role::store || !draft_.buffers[store.buffer].address) continue;
        for (const auto& [vertex, reader, position] : exposed_) {
          const Operand& load = reader->loop.operands[position];
          const bool is_in_place = reader == &writer && load.address == store.address &&
                                   moves_in_step(writer.loop, load, store);
          if (!is_in_place && overlap(footprint_of(reader->loop, load),
                                      footprint_of(writer.loop, store)) != Overlap::no) {
            require_storing(vertex);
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
  std::pmr::vector<Exposed> exposed_;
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

bool moves_in_step(const Loop& loop, const Operand& load, const Operand& store) {
  // One thread could store a row's value before another has loaded it for its elements.
  if (loop.is_per_row(store) && stores_any(loop, /*per_row=*/false)) return false;
  return load.role == Role::load && load.bits == store.bits &&
         same_strides(loop.extents, load.strides, store.strides);
}

}  // namespace fusewise::plan
