#pragma once

#include "api/patches.hpp"
#include "autodiff/backpropagate.hpp"

namespace fusewise::autodiff {

/// Adds up the parts of one node's cotangent. Those of slices stay apart until the end. So n slices
/// of a tensor make one concat, and a stencil's taps make one stencil.
class Accumulator {
 public:
  bool is_empty() const { return patches_.empty(); }
  /// `of` is the node, here and below.
  void add(const Expr& of, const Backward::Part& part);
  /// Adds what some windows over the node have, as a patch for each tap. It declines if those would
  /// be many, or if a reshape will do.
  bool add_taps(const Window& window, const Accumulator& of_windows);
  /// Adds what a view of the node has, patch by patch.
  void add_viewed(const Expr& of, const View& view, const Accumulator& of_view);
  /// It may have an extent of 1 along the axes where it repeats.
  Cotangent total(const Expr& of) const;
  /// See `Backward::Part`.
  AxisSet spared() const { return spared_; }

 private:
  void add(const Patch& patch);
  /// An element that any part reaches without a mask is not masked.
  bool has_mask() const { return is_masked_ && !has_dense_part_; }

  /// No two have the same box. A value broadcasts to its box.
  std::vector<Patch> patches_;
  /// Whether any part is masked, and whether one that is not has every element.
  bool is_masked_ = false;
  bool has_dense_part_ = false;
  AxisSet spared_;
};

}  // namespace fusewise::autodiff
