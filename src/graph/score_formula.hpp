#pragma once

#include <vector>

#include "ops/element.hpp"

namespace fusewise {

/// The part of attention's score function that depends on the scores. It is held apart from the
/// graph, so that no pass moves it and no plan stores it.
///
/// Its values are numbered: the sum of products is 0, then come its operands, which are the last
/// inputs of the node, and then its steps.
struct ScoreFormula {
  struct Step {
    ops::Application compute;
    DType dtype;
    std::uint8_t arity = 0;
    std::array<std::uint16_t, ops::max_operands> inputs = {};
  };

  std::size_t operand_count = 0;
  std::vector<Step> steps = {};
  /// The numbers of the score and, in a backward pass, of its slope by the sum.
  std::vector<std::uint16_t> results = {};
};

}  // namespace fusewise
