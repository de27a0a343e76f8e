#include <fusewise/fills.hpp>
#include <fusewise/matmul.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/reductions.hpp>
#include <fusewise/views.hpp>

#include "api/factors.hpp"
#include "core/fail.hpp"
#include "graph/build.hpp"
#include "kernel/summation.hpp"
#include "ops/casts.hpp"

namespace fusewise {
namespace {

constexpr int max_split = 256;
/// The libraries count in `int`, and copies of operands are padded to 16 bytes.
constexpr std::int64_t max_extent = (std::int64_t{1} << 31) - 16;
/// Leaves one axis for a split and one for K.
constexpr std::size_t max_operand_rank = max_rank - 2;

bool is_float8(DType dtype) { return dtype == float8_e4m3fn || dtype == float8_e5m2; }

struct Typed {
  Expr a;
  Expr b;
  DType result;
};

Typed promote_operands(const Expr& a, const Expr& b) {
  if (is_float8(a.dtype()) && is_float8(b.dtype())) {
    return {as_factor(a, a.dtype()), as_factor(b, b.dtype()), float32};
  }
  const DType common = result_type(a.dtype(), b.dtype());
  if (common == bool_)
    fail<TypeError>("matmul: does not take bool with bool. Convert with astype.");
  return {as_factor(a, common), as_factor(b, common), common == int8 ? int32 : common};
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

/// With K cut into `parts` of `length`, which become one more batch axis.
Expr partial_products(const Typed& operands, std::int64_t parts, std::int64_t length,
                      const MatmulOptions& options) {
  const auto cut = [&](const Expr& x) {
    return reshape(slice(x, -2, {0, parts * length}),
                   followed_by(without_last(x.shape(), 2), {parts, length, x.shape().back()}));
  };
  const Expr a = matrix_transpose(cut(matrix_transpose(operands.a))), b = cut(operands.b);
  return make_node(Node::Matmul{options}, operands.result, product_shape(a, b), {a, b});
}

Expr multiply_reals(const Typed& operands, const MatmulOptions& options) {
  const auto& [a, b, result] = operands;
  const std::int64_t k = rows_of(b), asked = std::min<std::int64_t>(options.split_k.value_or(1), k);
  const std::int64_t share = k / asked;
  const bool is_long = share > kernel::max_unsplit_k;
  if (asked == 1 && !is_long)
    return make_node(Node::Matmul{options}, result, product_shape(a, b), {a, b});

  constexpr std::int64_t aligned_length = 16;
  const std::int64_t length = is_long                      ? kernel::max_unsplit_k
                              : share < 4 * aligned_length ? share
                                                           : share & -aligned_length;
  const std::int64_t parts = is_long ? k / length : asked;
  const Expr partial_sums = partial_products(operands, parts, length, options);
  Expr total =
      is_long && parts > 1
          ? sum(partial_sums, -3, {.dtype = result == int32 ? std::optional(int32) : std::nullopt})
          : select(partial_sums, -3, 0);
  for (std::int64_t part = 1; !is_long && part < parts; ++part)
    total = total + select(partial_sums, -3, part);
  if (parts * length == k) return total;
  const Slice tail{parts * length};
  return total + multiply_reals({slice(a, -1, tail), slice(b, -2, tail), result},
                                {.path = options.path, .tf32 = options.tf32});
}

Expr multiply_matrices(const Expr& a, const Expr& b, const MatmulOptions& options) {
  const Typed operands = promote_operands(a, b);
  const Shape shape = product_shape(a, b);
  if (rows_of(b) == 0 || element_count(shape) == 0)
    return zeros_like(make_node(Node::Matmul{options}, operands.result, shape, {a, b}));
  // No hardware multiplies matrices of wider integers. Their sums wrap, so any order is exact.
  if (kind_of(operands.result) == Kind::integer && operands.a.dtype() != int8)
    return sum(expand_dims(operands.a, -1) * expand_dims(operands.b, -3), -2, {operands.result});
  if (!is_complex(operands.result)) return multiply_reals(operands, options);

  const auto times = [&](const Expr& left, const Expr& right) {
    return multiply_reals({left, right, real_dtype(operands.result)}, options);
  };
  const Expr a_real = real(operands.a), a_imag = imag(operands.a);
  const Expr b_real = real(operands.b), b_imag = imag(operands.b);
  return compute_node({&ops::complex_definition, 0, {a_real.dtype(), a_real.dtype()}},
                      operands.result,
                      {times(a_real, b_real) - times(a_imag, b_imag),
                       times(a_real, b_imag) + times(a_imag, b_real)});
}

/// For a factor whose last two axes are K and its rows or columns, in the order `k_first` says.
Expr as_scales(std::string_view name, const Expr& scales, const Expr& factor, bool k_first) {
  Shape blocks = factor.shape();
  const std::size_t rank = blocks.size(), k_axis = rank - (k_first ? 2 : 1);
  const std::size_t line_axis = rank - (k_first ? 1 : 2);
  blocks[k_axis] = ceil_divide(blocks[k_axis], kernel::scale_block);
  const Shape lines = blocks;
  blocks[line_axis] = ceil_divide(blocks[line_axis], kernel::scale_block);
  if (scales.shape() != lines && scales.shape() != blocks) {
    fail<ValueError>(
        "scaled_matmul: {0}_scales has shape {1}, but {0} has shape {2} and takes {3} or {4}: a "
        "scale "
        "for each {5} elements along K. For other blocks, multiply {0} by its scales and use "
        "matmul.",
        name, to_string(scales.shape()), to_string(factor.shape()), to_string(lines),
        to_string(blocks), kernel::scale_block);
  }
  if (kind_of(scales.dtype()) != Kind::floating) {
    fail<TypeError>("scaled_matmul: {}_scales must be floats, not {}.", name,
                    to_string(scales.dtype()));
  }
  return as_factor(scales, float32);
}

}  // namespace

Expr matmul(const Expr& a, const Expr& b, const MatmulOptions& options) {
  check_operands(a, b, options);
  Expr product = multiply_matrices(a.ndim() == 1 ? expand_dims(a, 0) : a,
                                   b.ndim() == 1 ? expand_dims(b, 1) : b, options);
  if (a.ndim() == 1) product = squeeze(product, {-2});
  return b.ndim() == 1 ? squeeze(product, {-1}) : product;
}

Expr scaled_matmul(const Expr& a, const Expr& b, const Expr& a_scales, const Expr& b_scales) {
  if (std::min(a.ndim(), b.ndim()) < 2) {
    fail<ValueError>("scaled_matmul: takes matrices, not shapes {} and {}.", to_string(a.shape()),
                     to_string(b.shape()));
  }
  check_operands(a, b, {});
  const auto is_narrow_integer = [](const Expr& x) {
    return x.dtype() == int8 || bit_width(x.dtype()) == 4;
  };
  if (!(is_float8(a.dtype()) && is_float8(b.dtype())) &&
      !(is_narrow_integer(a) && is_narrow_integer(b))) {
    fail<TypeError>(
        "scaled_matmul: takes two 8-bit floats, or two of int8, int4 and uint4, not {} with {}.",
        to_string(a.dtype()), to_string(b.dtype()));
  }
  const Typed operands = promote_operands(a, b);
  const Expr product = make_node(Node::Matmul{}, float32, product_shape(a, b),
                                 {operands.a, operands.b, as_scales("a", a_scales, a, false),
                                  as_scales("b", b_scales, b, true)});
  return rows_of(b) == 0 || product.size() == 0 ? zeros_like(product) : product;
}

}  // namespace fusewise
