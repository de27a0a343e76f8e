#pragma once

// Where a matrix product finds its factors.

#include "plan/dag.hpp"
#include "plan/product.hpp"

namespace fusewise::plan {

/// A factor that is read in place.
struct StoredFactor {
  /// A tensor or a parameter.
  Handle leaf;
  /// From the base of the leaf's storage.
  Layout layout;
};

struct FactorPlacement {
  /// Absent if the factor must be computed or copied.
  std::optional<StoredFactor> stored;
  /// Otherwise, the temporary that takes it: its padded shape, and the factor's layout there.
  Shape padded = {};
  Layout packed = {};
};

FactorPlacement place_factor(const Request& request, const Dag& dag, Handle product, Side side,
                             const FactorFormat& format);

/// A factor's layout in the loop over (batches..., rows, columns, depth) of a product.
Layout factor_in_loop(const Layout& factor, Side side, const Shape& extents);

}  // namespace fusewise::plan
