#pragma once

#include <fusewise/expr.hpp>
#include <vector>

namespace fusewise {

struct FloatInfo {
  DType dtype;
  int bits;
  /// The distance from 1 to the next greater value.
  double eps;
  /// The greatest and the least finite value.
  double max;
  double min;
  double smallest_normal;
};

struct IntegerInfo {
  DType dtype;
  int bits;
  std::uint64_t max;
  std::int64_t min;
};

/// Of a float, or of each part of a complex number.
FUSEWISE_API FloatInfo finfo(DType dtype);
FUSEWISE_API IntegerInfo iinfo(DType dtype);

/// Whether `from` meeting `to` promotes to `to`.
FUSEWISE_API bool can_cast(DType from, DType to);

/// The dtype that operands promote to. A scalar counts only if its kind is higher than the rest.
FUSEWISE_API DType result_type(const std::vector<Expr>& operands);

}  // namespace fusewise
