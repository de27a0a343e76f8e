#pragma once

// A matrix product as back ends see it: a loop over (batches..., rows, columns, K).
//
// Its first operands are the epilogue's, which stand still along K. Then come those of each factor,
// and any scales. Each operand is one port, and the sums arrive at the ports after them all.
// regions.hpp lists the programs, and summation.hpp gives the order of the sums.

#include <array>
#include <fusewise/eval.hpp>
#include <fusewise/matmul.hpp>
#include <span>

#include "core/key.hpp"
#include "kernel/loop.hpp"
#include "kernel/summation.hpp"

namespace fusewise::kernel {

enum class Side : std::uint8_t { left, right };
inline constexpr std::array sides{Side::left, Side::right};

constexpr Side opposite(Side side) { return side == Side::left ? Side::right : Side::left; }

template <class T>
struct BySide : std::array<T, 2> {
  T& operator[](Side side) { return this->data()[static_cast<std::size_t>(side)]; }
  const T& operator[](Side side) const { return this->data()[static_cast<std::size_t>(side)]; }
};

/// All that the bits of a product's sums may depend on, beside its factors and the device.
struct Arithmetic {
  /// They differ only for 8-bit floats.
  BySide<DType> dtypes;
  MatmulOptions options = {};
  Precision precision = Precision::reproducible;
  /// If so, `fma(float(chunk), left scale * right scale, total)` adds a chunk to the total.
  bool is_scaled = false;

  DType dtype() const { return dtypes.front(); }
  /// Of a chunk's accumulator, and of the total.
  DType accumulator() const { return dtype() == int8 ? int32 : traits(dtype()).compute; }
  DType sums() const { return is_scaled ? float32 : accumulator(); }
  int chunk_length() const { return is_scaled ? scale_block : kernel::chunk_length(dtype()); }
  /// Whether a chunk must be summed in steps of `tensor_core_step`.
  bool needs_tensor_core_bits() const {
    return precision == Precision::portable && dtype() != int8 && traits(dtype()).bits <= 16;
  }
};

/// How a back end multiplies matrices that are in memory. Others get a prologue, or a copy.
struct MatrixFormat {
  /// They hold every value of the arithmetic's dtypes.
  BySide<DType> dtypes;
  /// Of the address, the pitch and the batch strides.
  int alignment_bytes = 1;
  bool is_k_major = false;
  bool is_for_library = false;
};

/// One matrix of a product. Its prologue computes an element, in the format's dtype, from operands
/// that stand still along the other side's axis. A load may repeat along K and along its own side's
/// axis.
struct Factor {
  Side side;
  std::size_t first_operand;
  std::size_t operand_count;
  /// Among the formula's terms.
  std::uint16_t term;
  /// Whether it is only a load of a matrix that has the format.
  bool is_plain;
  /// Of an element, in the units of `ops::Definition::cost`.
  int cost = 0;
};

/// An epilogue may reduce each aligned run of so many columns to one value.
inline constexpr int run_length = 64;

/// A store of 32 or 64 bits that takes its stride along the columns once for each run. What the
/// epilogue gives it is first combined pairwise, the earlier on the left.
struct RunStore {
  std::size_t operand;
  /// Stands in for the columns past the last.
  std::uint64_t identity;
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
  Arithmetic arithmetic;
  MatrixFormat format;
  /// The left one, and then one right one or two. Each right one has sums of its own.
  std::vector<Factor> factors = {};
  /// If there are any, the epilogue has no other stores, and there is one right factor.
  std::vector<RunStore> run_stores = {};
  Epilogue epilogue = Epilogue::general;
  /// Of the store, unless the epilogue is general.
  DType result = float32;

  std::size_t sum_count() const { return factors.size() - 1; }
  void add_to(Key& key) const;
};

/// Lines of contiguous elements, as cuBLASLt and TMA address them.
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

/// Absent unless `elements` is contiguous, and the lines do not overlap.
std::optional<std::int64_t> pitch_of(Axis lines, Axis elements);
std::optional<Matrix> as_matrix(Axis first, Axis second);

/// Whether a matrix at `address`, with the axes (batches..., rows or columns, K), has the
/// format.
bool has_format(const Layout& layout, BitAddress address, int bits, const MatrixFormat& format);

/// Names the parts of a product's loop. It has at least one batch axis, and the longest is last.
struct ProductLoop {
  const Loop& loop;
  const Product& product;

  std::size_t batch_axis() const { return loop.rank() - 4; }
  std::size_t row_axis() const { return loop.rank() - 3; }
  std::size_t column_axis() const { return loop.rank() - 2; }
  std::size_t k_axis() const { return loop.rank() - 1; }
  /// A factor's lines are the rows of the left matrix, or the columns of a right one.
  std::size_t axis_of(Side side) const { return side == Side::left ? row_axis() : column_axis(); }

  std::int64_t batches() const { return loop.extents[batch_axis()]; }
  std::int64_t rows() const { return loop.extents[row_axis()]; }
  std::int64_t columns() const { return loop.extents[column_axis()]; }
  std::int64_t lines(Side side) const { return loop.extents[axis_of(side)]; }
  std::int64_t k() const { return loop.extents[k_axis()]; }
  std::int64_t chunks() const { return ceil_divide(k(), product.arithmetic.chunk_length()); }
  /// The positions of the axes before `batch_axis`.
  std::int64_t outer_batches() const;

  std::span<const Operand> epilogue() const;
  /// Of the epilogue's first operand in this role.
  std::size_t position_of(Role role) const;
  std::span<const Operand> operands_of(const Factor& factor) const {
    return std::span(loop.operands).subspan(factor.first_operand, factor.operand_count);
  }
  /// Of a scaled product's float32 loads, which repeat along K for `scale_block` positions.
  std::size_t position_of_scales(Side side) const;

  /// The first on that side.
  const Factor& factor(Side side) const { return product.factors[static_cast<std::size_t>(side)]; }
  /// For a plain factor. Its matrix is row-major if K is contiguous.
  const Operand& operand(const Factor& factor) const { return operands_of(factor).front(); }
  Matrix matrix_of(const Factor& factor) const;
};

/// Gives an epilogue's loop the axes of the product that it reads through `sums`, and K.
/// Fails unless it reads every sum exactly once.
bool align_with_product(Loop& loop, const Layout& sums, const Shape& product_shape, std::int64_t k);

/// Brings a loop that has its factors into the form that `ProductLoop` describes. It transposes
/// the product if the result is column-major or the runs lie along the rows, and makes batches that
/// share the right matrices more rows. Fails if that leaves two factors on the left.
bool simplify_product(Loop& loop, Product& product);

}  // namespace fusewise::kernel
