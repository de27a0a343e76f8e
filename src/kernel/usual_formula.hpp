#pragma once

#include "kernel/formula.hpp"

namespace fusewise::kernel {

/// A row program's formula for the rows that need no fallback. Its terms keep their positions.
struct UsualFormula {
  Formula formula;
  /// A row needs the fallback if any of these is true.
  std::vector<std::size_t> conditions;
  /// For each term: whether the outputs or the conditions need it, and whether it can differ from
  /// that of the whole formula.
  std::vector<bool> is_live;
  std::vector<bool> differs;
  /// The reductions that only the fallback computes. Here they are 0.
  std::vector<std::size_t> blank_reductions;
};

/// Absent if no row needs a fallback. `is_per_row` says which terms have one value for each row.
std::optional<UsualFormula> find_usual_formula(const Formula& whole,
                                               const std::vector<bool>& is_per_row);

}  // namespace fusewise::kernel
