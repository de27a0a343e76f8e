// A view of a tensor is a tensor, so a graph does not say what its leaves are views of. Their
// addresses and strides do.

#pragma once

#include "api/lineage.hpp"
#include "graph/build.hpp"

namespace fusewise::autodiff {

/// Writes the tensors that share memory with one tensor as formulas of it.
class TensorViews {
 public:
  /// `elements` stands for `tensor` in the formulas.
  TensorViews(const Placement& tensor, const Expr& elements);

  /// `view` has the tensor's dtype. It is 0 wherever it lies outside the tensor.
  Expr formula_of(const Placement& view);

 private:
  /// The elements with their axes in the order of memory.
  struct Grid {
    Shape shape;
    /// They are positive, and decrease.
    Strides strides;
  };

  std::optional<Expr> by_views(const Grid& grid, const Layout& view);
  Expr by_indices(const Layout& view);
  /// One node for each shape, so that the slices of it share an accumulator.
  Expr reshaped(const Shape& shape);

  Placement tensor_;
  Expr elements_;
  Grid grid_;
  /// From the grid's first element to the tensor's.
  std::int64_t offset_ = 0;
  /// The first has the grid's shape.
  std::vector<Expr> reshapes_;
};

}  // namespace fusewise::autodiff
