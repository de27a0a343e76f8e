#include "fuse/rules.hpp"

namespace fusewise::fuse {
namespace {

Layout transposed(Layout layout) {
  for (Dims* dims : {&layout.shape, &layout.strides})
    std::swap((*dims)[dims->size() - 2], dims->back());
  return layout;
}

/// Turns a matrix's own axes into (batches..., rows or columns, K), and back.
Layout k_last(const Layout& layout, Side side) {
  return side == Side::left ? layout : transposed(layout);
}

/// Reads the matrix in place if it has the format, and otherwise from a copy.
Place provide_matrix(Partition& partition, Handle product, Side side, const MatrixFormat& format,
                     int level) {
  const Dag& dag = partition.dag;
  const Handle vertex = dag.input(product, static_cast<std::size_t>(side));
  const Shape& shape = dag.node(vertex).shape;
  const DType dtype = format.dtypes[side];
  bool is_row_major = true;
  if (const std::optional<Stored> stored = dag.find_stored(vertex)) {
    const Layout& layout = stored->layout;
    if (dag.node(vertex).dtype == dtype &&
        has_format(k_last(layout, side), dag.address_of(*stored), traits(dtype).bits, format)) {
      return {false, stored->buffer, dtype, layout};
    }
    // A copy in the same order is the cheapest.
    is_row_major = std::abs(layout.strides.back()) <= std::abs(transposed(layout).strides.back());
  }
  // A vector is one line, since each line is padded.
  if (shape.back() == 1) is_row_major = false;
  if (shape[shape.size() - 2] == 1) is_row_major = true;
  if (format.is_k_major) is_row_major = side == Side::left;

  // Its lines start on 16-byte boundaries, which every back end is fastest with.
  Layout lines = is_row_major ? Layout{shape, shape} : transposed({shape, shape});
  Shape padded = lines.shape;
  padded.back() = round_up(padded.back(), std::max(128 / traits(dtype).bits, 1));
  lines.strides = row_major_strides(padded);
  return partition.provide_copy(vertex, dtype, padded, is_row_major ? lines : transposed(lines),
                                level);
}

/// A matrix's layout in the loop over (batches..., rows, columns, K) of a product.
Layout in_loop(const Layout& matrix, Side side, const Shape& extents) {
  const Layout own = k_last(matrix, side);
  const std::size_t batch_rank = own.shape.size() - 2, rows = extents.size() - 3;
  Layout layout{extents, Strides::filled(extents.size(), 0), own.offset};
  for (std::size_t axis = 0; axis < batch_rank; ++axis) {
    if (own.shape[axis] != 1) layout.strides[rows - batch_rank + axis] = own.strides[axis];
  }
  layout.strides[rows + static_cast<std::size_t>(side)] = own.strides[batch_rank];
  layout.strides.back() = own.strides.back();
  return layout;
}

class MatmulRules final : public Rules {
  Facts analyze(const Dag& dag, Handle vertex) const override {
    constexpr int enough_not_to_repeat = 64;
    return {enough_not_to_repeat, vertex, Rules::analyze(dag, vertex).chain + 1};
  }

  /// Its only use becomes its epilogue. Otherwise it gets a kernel that only stores the sums.
  void place(Partition& partition, Handle vertex) const override {
    const Node& node = partition.dag.node(vertex);
    const MatrixFormat format = partition.dag.request.backend.matrix_format(
        {{node.inputs[0].dtype(), node.inputs[1].dtype()}}, node.inputs[0].shape().back(),
        node.shape.back(), node.as<Node::Matmul>()->options);
    std::vector<Group>& groups = partition.groups;
    Handle group = partition.uses[partition.uses_of[vertex].front()].group;
    // A group that was refused one product tries no other, which bounds the attempts.
    const bool is_epilogue =
        has_one_use(partition, vertex) && !std::exchange(groups[group].has_met_product, true) &&
        !partition.dag.obstacles[vertex].must_store && !groups[group].has_rows() &&
        kind_of(format.sums()) == kind_of(node.dtype);
    if (!is_epilogue) {
      const Place target = partition.add_temporary(vertex, format.sums(), node.shape);
      group = append(groups, {partition.temporaries.back().written_at_level, node.shape});
      partition.add_store(vertex, group, none, target);
    }
    const auto matrix = [&](Side side) {
      return provide_matrix(partition, vertex, side, format, groups[group].level);
    };
    groups[group].product =
        append(partition.contractions,
               {vertex, group, format, {{matrix(Side::left), matrix(Side::right)}}});
  }

  /// The sums remain an operand of the epilogue.
  void expand(Partition& partition, Handle /*vertex*/, Handle use) const override {
    ++partition.groups[partition.uses[use].group].operands;
  }

  TermId build(Builder& builder, Handle vertex, const Use& use) const override {
    const Partition& partition = builder.partition;
    const Shape& shape = partition.dag.node(vertex).shape;
    const DType dtype = partition.contractions[partition.groups[use.group].product].format.sums();
    const TermId term = builder.add_term(use.group, {Formula::Kind::product, dtype});
    builder.sums[use.group] = {term, builder.locate(use.map, {shape, row_major_strides(shape)})};
    return term;
  }
};

}  // namespace

const Rules& rules_for(const Node::Matmul& /*kind*/) { return instance<MatmulRules>; }

// The kernel becomes the epilogue of its product, if the back end takes it.
void build_contraction(Builder& builder, const Partition::Contraction& contraction) {
  const auto& [vertex, group, format, matrices] = contraction;
  const Node& node = builder.partition.dag.node(vertex);
  const auto& [term, sums] = builder.sums.at(group);
  Kernel& kernel = builder.sequence.kernels[group];
  Loop& loop = kernel.loop;
  // Where strides could not follow a reshape, the next attempt has other kernels.
  const auto is_located = [&](const Operand& operand) {
    return operand.strides.size() == loop.rank();
  };
  if (sums.shape != loop.extents || !std::ranges::all_of(loop.operands, is_located)) return;
  if (!align_with_product(loop, sums, node.shape, node.inputs[0].shape().back()))
    return builder.must_store(vertex);

  kernel.formula.terms[term].position = static_cast<std::uint32_t>(loop.operands.size());
  for (const Side side : sides) {
    Place matrix = matrices[side];
    matrix.layout = in_loop(matrix.layout, side, loop.extents);
    loop.operands.push_back(builder.operand_of(Role::matrix, matrix, vertex));
  }
  Product& product = kernel.product.emplace(Product{node.as<Node::Matmul>()->options, format,
                                                    kernel.formula.as_epilogue(),
                                                    kernel.formula.terms.back().dtype});
  simplify_product(loop, product);

  const std::optional<ProductNeeds> needs =
      builder.partition.dag.request.backend.needs_of(loop, product);
  if (!needs) return builder.must_store(vertex);
  if (needs->workspace_bytes == 0) return;
  loop.operands.push_back({.role = Role::workspace,
                           .bits = 8,
                           .address = 8 * builder.sequence.workspace_offset,
                           .strides = Strides::filled(loop.rank(), 0),
                           .buffer = scratch_buffer});
  builder.sequence.reserve_workspace(needs->workspace_bytes);
}

}  // namespace fusewise::fuse
