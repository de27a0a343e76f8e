// Products over other axes than a matrix's.

#include <fusewise/manipulation.hpp>
#include <fusewise/matmul.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/reductions.hpp>
#include <fusewise/views.hpp>

#include "core/dtype_traits.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"

namespace fusewise {
namespace {

Axes axis_range(std::int64_t first, std::int64_t count) {
  Axes axes;
  while (std::ssize(axes) < count) axes.push_back(first + std::ssize(axes));
  return axes;
}

/// An operand of `tensordot`, as a matrix with a column for each position along the summed axes.
struct Factor {
  Factor(const Expr& x, const Axes& axes) : matrix(x) {
    const AxisSet is_summed = axis_set("tensordot", axes, x.ndim());
    for (std::size_t axis = 0; axis < x.ndim(); ++axis) {
      if (!is_summed[axis]) kept.push_back(x.shape()[axis]);
    }
    for (const std::int64_t axis : axes)
      summed.push_back(x.shape()[normalize_axis("tensordot", axis, x.ndim())]);
    matrix = reshape(moveaxis(x, axes, axis_range(std::ssize(kept), std::ssize(axes))),
                     {element_count(kept), element_count(summed)});
  }

  Shape kept;
  Shape summed;
  Expr matrix;
};

}  // namespace

Expr tensordot(const Expr& a, const Expr& b, const Axes& a_axes, const Axes& b_axes) {
  const Factor left(a, a_axes), right(b, b_axes);
  if (left.summed != right.summed) {
    fail<ValueError>("tensordot: axes {} of shape {} do not have the extents of axes {} of {}.",
                     to_string(a_axes), to_string(a.shape()), to_string(b_axes),
                     to_string(b.shape()));
  }
  Shape shape = left.kept;
  for (const std::int64_t extent : right.kept) shape.push_back(extent);
  const Expr product = reshape(matmul(left.matrix, matrix_transpose(right.matrix)), shape);
  return result_type(a.dtype(), b.dtype()) == int8 ? astype(product, int8) : product;
}

Expr tensordot(const Expr& a, const Expr& b, std::int64_t count) {
  if (count < 0 || std::cmp_greater(count, std::min(a.ndim(), b.ndim()))) {
    fail<ValueError>("tensordot: cannot sum over {} axes of shapes {} and {}.", count,
                     to_string(a.shape()), to_string(b.shape()));
  }
  return tensordot(a, b, axis_range(-count, count), axis_range(0, count));
}

Expr vecdot(const Expr& a, const Expr& b, std::int64_t axis) {
  if (a.shape()[normalize_axis("vecdot", axis, a.ndim())] !=
      b.shape()[normalize_axis("vecdot", axis, b.ndim())]) {
    fail<ValueError>("vecdot: shapes {} and {} differ along axis {}.", to_string(a.shape()),
                     to_string(b.shape()), axis);
  }
  const Expr left = moveaxis(a, {axis}, {-1}), right = moveaxis(b, {axis}, {-1});
  const Expr products = (is_complex(a.dtype()) ? conj(left) : left) * right;
  return sum(products, -1, {.dtype = products.dtype()});
}

}  // namespace fusewise
