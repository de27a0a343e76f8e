#pragma once

// A matrix product as back ends see it: a loop over (batches..., rows, columns, K). Its
// operands are the epilogue's, which stand still along K, then the left and right matrices.
// The sums reach the program at the port after the epilogue's.

#include <array>
#include <fusewise/matmul.hpp>
#include <span>

#include "kernel/loop.hpp"

namespace fusewise::kernel {

enum class Side : std::uint8_t { left, right };
inline constexpr std::array sides{Side::left, Side::right};

template <class T>
struct BySide : std::array<T, 2> {
  T& operator[](Side side) { return this->data()[static_cast<std::size_t>(side)]; }
  const T& operator[](Side side) const { return this->data()[static_cast<std::size_t>(side)]; }
};

/// How a back end needs the matrices to be stored. Those that are not get copied.
struct MatrixFormat {
  BySide<DType> dtypes;
  /// Of the address, the pitch and the batch strides.
  int alignment_bytes = 1;
  bool is_k_major = false;

  DType sums() const;
};

/// The epilogues that libraries know.
enum class Epilogue : std::uint8_t {
  /// The only other operand is a store.
  plain,
  /// A load, in the store's dtype, is added first.
  bias,
  general,
};

struct Product {
  MatmulOptions options;
  MatrixFormat format;
  Epilogue epilogue = Epilogue::general;
  /// Of the store, unless the epilogue is general.
  DType result = float32;
};

/// Lines of contiguous elements, as BLAS and TMA address them.
struct Matrix {
  /// Whether the lines run along the second axis.
  bool is_row_major;
  /// In elements.
  std::int64_t pitch;
};

struct Axis {
  std::int64_t extent;
  std::int64_t stride;
};

std::optional<Matrix> as_matrix(Axis first, Axis second);

/// Whether a matrix at `address`, with the axes (batches..., rows or columns, K), has the
/// format.
bool has_format(const Layout& layout, BitAddress address, int bits, const MatrixFormat& format);

/// Names the parts of a product's loop. It has at least one batch axis, and the longest is last.
struct ProductLoop {
  const Loop& loop;

  std::size_t batch_axis() const { return loop.rank() - 4; }
  std::size_t row_axis() const { return loop.rank() - 3; }
  std::size_t column_axis() const { return loop.rank() - 2; }
  std::size_t k_axis() const { return loop.rank() - 1; }
  /// The rows of the left matrix, or the columns of the right.
  std::size_t axis_of(Side side) const { return side == Side::left ? row_axis() : column_axis(); }

  std::int64_t batches() const { return loop.extents[batch_axis()]; }
  std::int64_t rows() const { return loop.extents[row_axis()]; }
  std::int64_t columns() const { return loop.extents[column_axis()]; }
  std::int64_t k() const { return loop.extents[k_axis()]; }
  /// The positions of the axes before `batch_axis`.
  std::int64_t outer_batches() const;

  /// Of the first operand in this role.
  std::size_t position_of(Role role) const;
  std::size_t position_of(Side side) const {
    return position_of(Role::matrix) + static_cast<std::size_t>(side);
  }
  const Operand& operand(Side side) const { return loop.operands[position_of(side)]; }
  std::span<const Operand> epilogue() const {
    return std::span(loop.operands).first(position_of(Role::matrix));
  }

  /// It is row-major if K is contiguous.
  Matrix matrix_of(Side side) const;

  /// What the kernel address of the operand at `position` gains at a batch, counted through all
  /// the batch axes.
  std::uint64_t offset_of(std::size_t position, std::int64_t batch) const;
};

/// Where a library call can write its whole result, with strides in elements of `product.result`.
struct LibraryResult {
  std::int64_t pitch;
  std::int64_t batch_stride;
};

/// Absent unless the store is row-major.
std::optional<LibraryResult> library_result(ProductLoop parts, const Product& product);

/// Gives an epilogue's loop the axes of the product that it reads through `sums`, and K.
/// Fails unless it reads every sum exactly once.
bool align_with_product(Loop& loop, const Layout& sums, const Shape& product_shape, std::int64_t k);

/// Brings a loop that has its matrices into the form that `ProductLoop` describes. It transposes
/// the product if the result is column-major, and makes batches that share the right matrix more
/// rows.
void simplify_product(Loop& loop, Product& product);

}  // namespace fusewise::kernel
