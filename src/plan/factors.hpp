#pragma once

// Where a matrix product finds its factors, and a gather its source.

#include "kernel/product.hpp"
#include "plan/dag.hpp"

namespace fusewise::kernel {

/// Elements that can be read in place.
struct Stored {
  /// A tensor or a parameter.
  Handle leaf;
  /// From the base of the leaf's storage.
  Layout layout;
  /// Of the first.
  BitAddress address;
};

/// The elements of a vertex that is only views of a tensor.
std::optional<Stored> find_stored(const Dag& dag, Handle vertex);

struct FactorPlacement {
  /// Absent if the factor must be computed or copied.
  std::optional<Stored> stored;
  /// Otherwise, the temporary that takes it: its padded shape, and the factor's layout there.
  Shape padded = {};
  Layout packed = {};
};

FactorPlacement place_factor(const Dag& dag, Handle product, Side side, const MatrixFormat& format);

/// A factor's layout in the loop over (batches..., rows, columns, depth) of a product.
Layout factor_in_loop(const Layout& factor, Side side, const Shape& extents);

}  // namespace fusewise::kernel
