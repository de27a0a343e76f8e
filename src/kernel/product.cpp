#include "kernel/product.hpp"

#include <algorithm>
#include <numeric>

#include "core/dtype_traits.hpp"
#include "kernel/batches.hpp"

namespace fusewise::kernel {
namespace {

constexpr std::int64_t max_int = std::numeric_limits<int>::max();

Axis axis_of(const Loop& loop, const Operand& operand, std::size_t axis) {
  return {loop.extents[axis], operand.strides[axis]};
}

void transpose_product(Loop& loop, Product& product) {
  const ProductLoop parts{loop, product};
  swap_axes(loop, parts.row_axis(), parts.column_axis());
  for (Operand& operand : loop.operands) std::swap(operand.row_repeat, operand.column_repeat);
  if (product.arithmetic.is_scaled) {
    std::swap(loop.operands[parts.position_of_scales(Side::left)],
              loop.operands[parts.position_of_scales(Side::right)]);
  }
  for (Factor& factor : product.factors) factor.side = opposite(factor.side);
  std::ranges::reverse(product.arithmetic.dtypes);
  std::ranges::reverse(product.format.dtypes);
}

bool is_better_transposed(ProductLoop parts) {
  const Operand& leader = parts.loop.leader();
  if (!parts.product.run_stores.empty()) return leader.row_repeat > 1;
  return parts.rows() > 1 &&
         std::abs(leader.strides[parts.row_axis()]) < std::abs(leader.strides[parts.column_axis()]);
}

/// Makes the positions of a batch axis more rows, if every operand allows it.
void merge_into_rows(Loop& loop, const Product& product, std::size_t axis) {
  const ProductLoop parts{loop, product};
  const std::size_t rows = parts.row_axis();
  const std::int64_t total = parts.rows() * loop.extents[axis];
  const bool is_one_row = parts.rows() == 1;
  const auto allows = [&](const Factor& factor) {
    if (factor.side == Side::right) {
      return std::ranges::all_of(parts.operands_of(factor),
                                 [&](const Operand& each) { return each.strides[axis] == 0; });
    }
    if (!factor.is_plain) return true;
    const Operand& left = parts.operand(factor);
    const Layout merged{{total, parts.k()},
                        {left.strides[is_one_row ? axis : rows], left.strides.back()}};
    return has_format(merged, left.address, left.bits, product.format);
  };
  const bool has_own_scales =
      product.arithmetic.is_scaled &&
      loop.operands[parts.position_of_scales(Side::right)].strides[axis] != 0;
  const bool repeats = std::ranges::any_of(
      loop.operands, [](const Operand& operand) { return operand.row_repeat > 1; });
  if (total > max_int || has_own_scales || repeats ||
      !(is_one_row || steps_evenly(loop, axis, rows)) ||
      !std::ranges::all_of(product.factors, allows)) {
    return;
  }
  if (is_one_row) swap_axes(loop, axis, rows);
  loop.extents[rows] = total;
  loop.extents[axis] = 1;
}

}  // namespace

void Product::add_to(Key& key) const {
  key.add(arithmetic.dtypes.front(), arithmetic.dtypes.back(), arithmetic.is_scaled,
          arithmetic.options.tf32, format.dtypes.front(), format.dtypes.back());
  for (const Factor& factor : factors) key.add(factor.term, factor.is_plain);
}

std::optional<std::int64_t> pitch_of(Axis lines, Axis elements) {
  if (elements.extent > 1 && elements.stride != 1) return std::nullopt;
  // A lone line may claim any pitch, so it claims one that is aligned.
  if (lines.extent == 1) return std::min(round_up(elements.extent, 16), max_int);
  if (lines.stride < elements.extent || lines.stride > max_int) return std::nullopt;
  return lines.stride;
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

std::int64_t ProductLoop::outer_batches() const { return count_batches(loop, batch_axis()); }

std::span<const Operand> ProductLoop::epilogue() const {
  const Factor& first = *std::ranges::min_element(product.factors, {}, &Factor::first_operand);
  return std::span(loop.operands).first(first.first_operand);
}

std::size_t ProductLoop::position_of(Role role) const {
  return static_cast<std::size_t>(std::ranges::find(loop.operands, role, &Operand::role) -
                                  loop.operands.begin());
}

std::size_t ProductLoop::position_of_scales(Side side) const {
  return loop.operands.size() - sides.size() + static_cast<std::size_t>(side);
}

Matrix ProductLoop::matrix_of(const Factor& factor) const {
  return as_matrix(kernel::axis_of(loop, operand(factor), axis_of(factor.side)),
                   kernel::axis_of(loop, operand(factor), k_axis()))
      .value();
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

bool simplify_product(Loop& loop, Product& product) {
  merge_batches(loop, 3);
  const ProductLoop parts{loop, product};
  if (is_better_transposed(parts)) transpose_product(loop, product);
  std::ranges::stable_sort(product.factors, {}, &Factor::side);
  if (product.factors[1].side == Side::left) return false;
  for (std::size_t axis = parts.row_axis(); axis-- > 0;) merge_into_rows(loop, product, axis);
  merge_batches(loop, 3);
  return true;
}

}  // namespace fusewise::kernel
