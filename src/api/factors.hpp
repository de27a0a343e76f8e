#pragma once

// What `matmul` and `attention` share in preparing their operands.

#include <fusewise/expr.hpp>

namespace fusewise {

/// `x` rounded to `dtype`, as a tensor would hold it.
Expr as_factor(const Expr& x, DType dtype);

inline Shape without_last(Shape shape, std::size_t count) {
  for (; count > 0; --count) shape.pop_back();
  return shape;
}

inline Shape followed_by(Shape shape, std::initializer_list<std::int64_t> extents) {
  for (const std::int64_t extent : extents) shape.push_back(extent);
  return shape;
}

}  // namespace fusewise
