// Unroll-and-jam: one position of a loop computes several neighbours along an axis, as copies of
// the formula. The copies share the loads and the work that they have in common.

#pragma once

#include "kernel/formula.hpp"
#include "kernel/loop.hpp"

namespace fusewise::kernel {

struct Unrolling {
  std::size_t axis;
  int copies;
  /// Of all the copies together.
  int cost;
};

/// What a back end gains by sharing work among copies.
struct Sharing {
  /// The most that it can keep addresses for.
  int max_operands;
  /// Whether the taps of a stencil cost it enough to be worth sharing.
  bool of_taps;
};

/// Unrolls a block of indices, a tiny axis, or an axis along which much work repeats. The loop is
/// simplified, and has an operand for each that the formula names.
std::optional<Unrolling> choose_unrolling(const Loop& loop, const Formula& formula,
                                          Sharing sharing);

/// Cuts off the ends of a loop that would keep it from being unrolled. `loop` keeps the middle, and
/// the ends are returned.
std::vector<Loop> cut_for_unrolling(Loop& loop, const Formula& formula, Sharing sharing);

/// Whether the copies have indices that differ only in their low bits, once the first is a multiple
/// of their number.
bool steps_in_blocks(const Loop& loop, const Operand& operand, Unrolling unrolling);

}  // namespace fusewise::kernel
