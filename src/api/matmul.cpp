#include <fusewise/fills.hpp>
#include <fusewise/matmul.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/views.hpp>

#include "core/fail.hpp"
#include "graph/build.hpp"

namespace fusewise {
namespace {

constexpr int max_split = 256;
/// The libraries count in `int`, and copies of operands are padded to 16 bytes.
constexpr std::int64_t max_extent = (std::int64_t{1} << 31) - 16;
/// Leaves one axis for a split and one for K.
constexpr std::size_t max_operand_rank = max_rank - 2;
/// So many products of int8 cannot overflow int32. Longer sums are split, and wrap in our own adds.
constexpr std::int64_t max_int8_k = 1 << 16;

bool is_float8(DType dtype) { return dtype == float8_e4m3fn || dtype == float8_e5m2; }

/// The operand rounded to `dtype`, as a tensor would hold it.
Expr as_operand(const Expr& x, DType dtype) {
  const bool is_rounded = node_of(x).keeps_bits || traits(dtype).compute == dtype;
  return x.dtype() == dtype && is_rounded ? x : astype(x, dtype);
}

struct Typed {
  Expr a;
  Expr b;
  DType result;
};

Typed promote_operands(const Expr& a, const Expr& b) {
  if (is_float8(a.dtype()) && is_float8(b.dtype())) {
    return {as_operand(a, a.dtype()), as_operand(b, b.dtype()), float32};
  }
  const DType common = result_type(a.dtype(), b.dtype());
  if (kind_of(common) < Kind::floating && common != int8) {
    fail<TypeError>(
        "matmul: does not take {} with {}. It takes floats, complex numbers, and int8 with int8. "
        "Convert with astype.",
        to_string(a.dtype()), to_string(b.dtype()));
  }
  return {as_operand(a, common), as_operand(b, common), common == int8 ? int32 : common};
}

Shape without_last(Shape shape, std::size_t count) {
  for (; count > 0; --count) shape.pop_back();
  return shape;
}

Shape followed_by(Shape shape, std::initializer_list<std::int64_t> extents) {
  for (const std::int64_t extent : extents) shape.push_back(extent);
  return shape;
}

std::int64_t rows_of(const Expr& x) { return x.shape()[x.ndim() - 2]; }

Shape product_shape(const Expr& a, const Expr& b) {
  const Shape batch = broadcast_shapes("matmul: the batch axes", without_last(a.shape(), 2),
                                       without_last(b.shape(), 2));
  const Shape shape = followed_by(batch, {rows_of(a), b.shape().back()});
  check_shape("matmul", shape);
  if (element_count(shape) > 0 && element_count(batch) > max_extent) {
    fail<ValueError>("matmul: a batch of shape {} is past the limit of 2^31 - 16 matrices.",
                     to_string(batch));
  }
  return shape;
}

void check_operands(const Expr& a, const Expr& b, const MatmulOptions& options) {
  const auto refuse = [&](std::string_view why) {
    fail<ValueError>("matmul: cannot multiply shapes {} and {}: {}.", to_string(a.shape()),
                     to_string(b.shape()), why);
  };
  if (a.ndim() == 0 || b.ndim() == 0) refuse("an operand has no axes. For a scalar, use *");
  if (std::max(a.ndim(), b.ndim()) > max_operand_rank) {
    refuse(fmt::format("the limit is {} axes", max_operand_rank));
  }
  const std::int64_t k = b.ndim() == 1 ? b.size() : rows_of(b);
  if (a.shape().back() != k) {
    refuse(fmt::format("the first has {} columns and the second {} rows", a.shape().back(), k));
  }
  if (std::max({a.ndim() == 1 ? 1 : rows_of(a), k, b.shape().back()}) > max_extent) {
    refuse("the limit is 2^31 - 16 rows or columns");
  }
  if (options.split_k && (*options.split_k < 1 || *options.split_k > max_split)) {
    fail<ValueError>("matmul: split_k is {}, and must be from 1 to {}.", *options.split_k,
                     max_split);
  }
}

/// The parts of K become one more batch axis, and what is left over a product of its own.
Expr multiply_in_parts(const Typed& operands, std::int64_t parts, const MatmulOptions& options) {
  const auto& [a, b, result] = operands;
  const std::int64_t k = rows_of(b);
  if (result == int32) parts = std::max(parts, ceil_divide(k, max_int8_k));
  const auto multiply = [&](const Expr& left, const Expr& right) {
    return make_node(Node::Matmul{options}, operands.result, product_shape(left, right),
                     {left, right});
  };
  if (parts == 1) return multiply(a, b);

  const std::int64_t share = k / parts;
  constexpr std::int64_t aligned_length = 16;
  const std::int64_t length = share < 4 * aligned_length ? share : share & -aligned_length;
  const Slice head{0, parts * length}, tail{parts * length};

  const Expr a_parts =
      reshape(slice(matrix_transpose(a), -2, head),
              followed_by(without_last(a.shape(), 2), {parts, length, rows_of(a)}));
  const Expr b_parts = reshape(slice(b, -2, head), followed_by(without_last(b.shape(), 2),
                                                               {parts, length, b.shape().back()}));
  const Expr partial_sums = multiply(matrix_transpose(a_parts), b_parts);

  Expr total = select(partial_sums, -3, 0);
  for (std::int64_t part = 1; part < parts; ++part) total = total + select(partial_sums, -3, part);
  if (parts * length == k) return total;
  return total + multiply_in_parts({slice(a, -1, tail), slice(b, -2, tail), result}, 1, options);
}

Expr multiply_matrices(const Expr& a, const Expr& b, const MatmulOptions& options) {
  const Typed operands = promote_operands(a, b);
  const std::int64_t k = rows_of(b);
  const Shape shape = product_shape(a, b);
  if (k == 0 || element_count(shape) == 0) {
    const Expr empty_sums = make_node(Node::Matmul{options}, operands.result, shape, {a, b});
    return zeros_like(empty_sums);
  }
  return multiply_in_parts(operands, std::min<std::int64_t>(options.split_k.value_or(1), k),
                           options);
}

}  // namespace

Expr matmul(const Expr& a, const Expr& b, const MatmulOptions& options) {
  check_operands(a, b, options);
  Expr product = multiply_matrices(a.ndim() == 1 ? expand_dims(a, 0) : a,
                                   b.ndim() == 1 ? expand_dims(b, 1) : b, options);
  if (a.ndim() == 1) product = squeeze(product, {-2});
  return b.ndim() == 1 ? squeeze(product, {-1}) : product;
}

}  // namespace fusewise
