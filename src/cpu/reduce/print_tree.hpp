#pragma once

#include "cpu/codegen/llvm_text.hpp"
#include "kernel/regions.hpp"

namespace fusewise::host {

/// Makes one vector of `radix` for each of a pass's folds.
struct Tree {
  const ir::Program& combining;
  std::span<const kernel::Slot> folds;
  int radix;
  /// If so, the vectors lie end to end, and each lane of the result is `radix` neighbours' total.
  /// If not, each lane is combined with the same lane of the others.
  bool joins_neighbours;
};

/// The lanes of the vectors in which these folds are combined.
int fold_lanes(std::span<const kernel::Slot> folds);

/// `print_leaf(i)` gives each fold's vector number i. Returns each fold's totals.
std::vector<Typed> print_tree(LlvmText& text, const Tree& tree,
                              const std::function<std::vector<Typed>(int)>& print_leaf);

}  // namespace fusewise::host
