#pragma once

#include <fusewise/expr.hpp>

namespace fusewise {

// The distinct elements of an array, in ascending order; complex ones by their real parts first. -0
// equals +0, and each NaN is distinct. Their number depends on the data, so these evaluate at once,
// and throw inside a traced function. Indices and counts are int64.

struct UniqueAll {
  Tensor values;
  /// Where each first occurs in the flattened array.
  Tensor indices;
  /// For each element of the array, its place among `values`.
  Tensor inverse_indices;
  Tensor counts;
};

struct UniqueCounts {
  Tensor values;
  Tensor counts;
};

struct UniqueInverse {
  Tensor values;
  Tensor inverse_indices;
};

FUSEWISE_API Tensor unique_values(const Expr& x);
FUSEWISE_API UniqueCounts unique_counts(const Expr& x);
FUSEWISE_API UniqueInverse unique_inverse(const Expr& x);
FUSEWISE_API UniqueAll unique_all(const Expr& x);

struct IsinOptions {
  bool invert = false;
};

/// For each element of `x`, whether some element of `candidates` equals it. This is an expression.
FUSEWISE_API Expr isin(const Expr& x, const Expr& candidates, IsinOptions options = {});

}  // namespace fusewise
