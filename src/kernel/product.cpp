#include "kernel/product.hpp"

#include <algorithm>
#include <numeric>

#include "core/dtype_traits.hpp"

namespace fusewise::kernel {
namespace {

constexpr std::int64_t max_int = std::numeric_limits<int>::max();

std::optional<std::int64_t> pitch_of(Axis lines, Axis elements) {
  if (elements.extent > 1 && elements.stride != 1) return std::nullopt;
  // A lone line may claim any pitch, so it claims one that is aligned.
  if (lines.extent == 1) return std::min(round_up(elements.extent, 16), max_int);
  if (lines.stride < elements.extent || lines.stride > max_int) return std::nullopt;
  return lines.stride;
}

Axis axis_of(const Loop& loop, const Operand& operand, std::size_t axis) {
  return {loop.extents[axis], operand.strides[axis]};
}

void transpose_product(Loop& loop, Product& product) {
  const ProductLoop parts{loop};
  swap_axes(loop, parts.row_axis(), parts.column_axis());
  std::swap(loop.operands[parts.position_of(Side::left)],
            loop.operands[parts.position_of(Side::right)]);
  std::ranges::reverse(product.format.dtypes);
}

/// Makes the positions of a batch axis more rows, if every operand allows it.
void merge_into_rows(Loop& loop, std::size_t axis, const MatrixFormat& format) {
  const ProductLoop parts{loop};
  const std::size_t rows = parts.row_axis();
  const std::int64_t total = parts.rows() * loop.extents[axis];
  const bool is_one_row = parts.rows() == 1;
  const Operand& left = parts.operand(Side::left);
  const Layout merged{{total, parts.k()},
                      {left.strides[is_one_row ? axis : rows], left.strides.back()}};
  if (parts.operand(Side::right).strides[axis] != 0 || total > max_int ||
      !(is_one_row || steps_evenly(loop, axis, rows)) ||
      !has_format(merged, left.address, left.bits, format)) {
    return;
  }
  if (is_one_row) swap_axes(loop, axis, rows);
  loop.extents[rows] = total;
  loop.extents[axis] = 1;
}

/// Merges the batch axes where it can, and keeps at least one.
void merge_batches(Loop& loop) {
  const std::size_t batch_rank = loop.rank() - 3;
  std::vector<std::size_t> kept;
  for (std::size_t axis = 0; axis < batch_rank; ++axis) {
    if (loop.extents[axis] == 1) continue;
    if (!kept.empty() && steps_evenly(loop, kept.back(), axis)) {
      loop.extents[axis] *= loop.extents[kept.back()];
      kept.pop_back();
    }
    kept.push_back(axis);
  }
  std::ranges::stable_sort(kept, {}, [&](std::size_t axis) { return loop.extents[axis]; });
  const bool needs_batch = kept.empty();
  kept.insert(kept.end(), {batch_rank, batch_rank + 1, batch_rank + 2});

  const auto rearrange = [&](Dims& dims, std::int64_t of_new_batch) {
    Dims arranged = Dims::filled(needs_batch ? 1 : 0, of_new_batch);
    for (const std::size_t axis : kept) arranged.push_back(dims[axis]);
    dims = arranged;
  };
  rearrange(loop.extents, 1);
  for (Operand& operand : loop.operands) rearrange(operand.strides, 0);
}

/// So that no alignment or stride of an axis that never moves is held against an operand.
void clear_idle_strides(Loop& loop) {
  for (std::size_t axis = 0; axis < loop.rank(); ++axis) {
    if (loop.extents[axis] != 1) continue;
    for (Operand& operand : loop.operands) operand.strides[axis] = 0;
  }
}

}  // namespace

DType MatrixFormat::sums() const {
  return dtypes.front() == int8 ? int32 : traits(dtypes.front()).compute;
}

std::optional<Matrix> as_matrix(Axis first, Axis second) {
  const std::optional<std::int64_t> of_rows = pitch_of(first, second);
  const std::optional<std::int64_t> of_columns = pitch_of(second, first);
  // A contiguous column is one line, rather than many of one element.
  if (of_columns && (!of_rows || *of_rows == 1)) return Matrix{false, *of_columns};
  return of_rows ? std::optional(Matrix{true, *of_rows}) : std::nullopt;
}

bool has_format(const Layout& layout, BitAddress address, int bits, const MatrixFormat& format) {
  const std::size_t first = layout.shape.size() - 2;
  const std::optional<Matrix> matrix = as_matrix({layout.shape[first], layout.strides[first]},
                                                 {layout.shape.back(), layout.strides.back()});
  if (!matrix || (format.is_k_major && !matrix->is_row_major)) return false;

  const int alignment = std::max(8 * format.alignment_bytes, bits);
  for (std::size_t axis = 0; axis < first; ++axis) {
    const std::int64_t stride = layout.shape[axis] == 1 ? 0 : layout.strides[axis];
    if (stride < 0 || stride * bits % alignment != 0) return false;
  }
  return address % alignment == 0 && matrix->pitch * bits % alignment == 0;
}

std::int64_t ProductLoop::outer_batches() const {
  return std::accumulate(loop.extents.begin(), loop.extents.begin() + batch_axis(), std::int64_t{1},
                         std::multiplies());
}

std::size_t ProductLoop::position_of(Role role) const {
  return static_cast<std::size_t>(std::ranges::find(loop.operands, role, &Operand::role) -
                                  loop.operands.begin());
}

Matrix ProductLoop::matrix_of(Side side) const {
  return as_matrix(kernel::axis_of(loop, operand(side), axis_of(side)),
                   kernel::axis_of(loop, operand(side), k_axis()))
      .value();
}

std::uint64_t ProductLoop::offset_of(std::size_t position, std::int64_t batch) const {
  const Operand& operand = loop.operands[position];
  std::int64_t offset = 0;
  for (std::size_t axis = row_axis(); batch > 0; batch /= loop.extents[axis]) {
    --axis;
    offset += batch % loop.extents[axis] * operand.strides[axis];
  }
  return static_cast<std::uint64_t>(offset * operand.kernel_address_step());
}

std::optional<LibraryResult> library_result(ProductLoop parts, const Product& product) {
  const Operand& store = parts.loop.operands[parts.position_of(Role::store)];
  const int fields = traits(product.result).bits / store.bits;
  const std::optional<std::int64_t> pitch =
      pitch_of({parts.rows(), store.strides[parts.row_axis()] / fields},
               {parts.columns(), store.strides[parts.column_axis()] / fields});
  const std::int64_t batch_stride = store.strides[parts.batch_axis()] / fields;
  if (!pitch || batch_stride < 0 || store.address % traits(product.result).bits != 0) {
    return std::nullopt;
  }
  return LibraryResult{*pitch, batch_stride};
}

bool align_with_product(Loop& loop, const Layout& sums, const Shape& product_shape,
                        std::int64_t k) {
  std::vector<std::size_t> order(loop.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::size_t axis) { return sums.strides[axis]; });
  const auto in_order = [&](const Strides& strides) {
    Layout layout;
    for (const std::size_t axis : order) {
      layout.shape.push_back(loop.extents[axis]);
      layout.strides.push_back(strides[axis]);
    }
    return layout;
  };
  if (loop.size() != element_count(product_shape) || !is_row_major(in_order(sums.strides))) {
    return false;
  }
  for (Operand& operand : loop.operands) {
    const std::optional<Layout> aligned = try_reshape(in_order(operand.strides), product_shape);
    if (!aligned) return false;
    operand.strides = aligned->strides;
    operand.strides.push_back(0);
  }
  loop.extents = product_shape;
  loop.extents.push_back(k);
  return true;
}

void simplify_product(Loop& loop, Product& product) {
  clear_idle_strides(loop);
  merge_batches(loop);
  const ProductLoop parts{loop};
  const Strides& leading = loop.leader().strides;
  if (parts.rows() > 1 &&
      std::abs(leading[parts.row_axis()]) < std::abs(leading[parts.column_axis()])) {
    transpose_product(loop, product);
  }
  for (std::size_t axis = parts.row_axis(); axis-- > 0;)
    merge_into_rows(loop, axis, product.format);
  merge_batches(loop);
}

}  // namespace fusewise::kernel
