#pragma once

#include "cpu/codegen/llvm_text.hpp"
#include "kernel/regions.hpp"

namespace fusewise::host {

/// A reduction tree, which combines `radix` vectors into one for each accumulator of a pass.
struct Tree {
  const ir::Program& combining;
  std::span<const kernel::Slot> accumulators;
  int radix;
  /// If so, the vectors lie end to end, and each lane of the result is `radix` neighbours' total.
  /// If not, each lane is combined with the same lane of the others.
  bool joins_neighbours;
};

/// The lanes of the vectors in which these accumulators are combined.
int accumulator_lanes(std::span<const kernel::Slot> accumulators);

/// `print_leaf(i)` gives each accumulator's vector number i. Returns each accumulator's totals.
std::vector<Typed> print_tree(LlvmText& text, const Tree& tree,
                              const std::function<std::vector<Typed>(int)>& print_leaf);

}  // namespace fusewise::host
