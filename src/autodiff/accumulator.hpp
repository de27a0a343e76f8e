#pragma once

#include "api/patches.hpp"
#include "autodiff/backpropagate.hpp"

namespace fusewise::autodiff {

/// Adds up the parts of one node's cotangent. Those of slices stay apart until the end, and become
/// one concat, so that n slices do not make n tensors of the node's size.
class Accumulator {
 public:
  bool is_empty() const { return !whole_ && layers_.empty(); }
  /// `of` is the node, here and below.
  void add(const Expr& of, const Backward::Part& part);
  Cotangent total(const Expr& of) const;

 private:
  /// Disjoint patches with the same steps. Each axis with a step is cut in two, so that they are
  /// dense.
  struct Layer {
    Dims steps;
    std::vector<Patch> patches;
  };

  void add_whole(const Expr& value);
  void add_patch(const Patch& patch);

  std::optional<Expr> whole_;
  std::vector<Layer> layers_;
  bool is_masked_ = false;
};

}  // namespace fusewise::autodiff
