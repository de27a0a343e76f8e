#pragma once

#include <fusewise/reductions.hpp>

#include "graph/build.hpp"

namespace fusewise {

/// The axes of one call of a reduction, checked against its operand.
struct Reduction {
  Reduction(std::string_view operation, const Expr& x, const ReducedAxes& axis);
  Reduction(const Expr& x, const Node::Composite& composite)
      : Reduction(composite.definition->name, x, axis_list(composite.axes)) {}

  /// Takes a result that still has the reduced axes.
  Expr finish(const Expr& kept, bool keepdims) const;

  std::string_view operation;
  AxisSet axes;
  /// The operand's shape with 1 for each reduced axis, and with 1 for each other axis.
  Shape kept_shape;
  Shape reduced_shape;
  /// The elements behind each result.
  std::int64_t count;
};

/// A 16-bit float that has the dtype already stays unrounded.
Expr converted(const Expr& x, DType dtype);
/// That of a sum or a product of `dtype`.
DType total_dtype(std::string_view operation, DType dtype, std::optional<DType> chosen);
void refuse_complex(std::string_view operation, const Expr& x);

/// `x` as float functions read it.
Expr as_floating(const Expr& x);

/// `x - origin` for integers of one dtype, as the nearest float64.
Expr integer_deviation(const Expr& x, const Expr& origin);

// These are the nodes of ops/rescaling.hpp, for float32 or float64.
Expr rescale(const Expr& mean_square, const Expr& centre);
Expr where_rarely(const Expr& is_rare, const Expr& rare, const Expr& usual);
Expr if_needed(const Expr& is_needed, const Expr& x);
Expr deviation(const Expr& x, const Expr& centre, const Expr& scale);

}  // namespace fusewise
