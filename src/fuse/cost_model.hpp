#pragma once

#include "fuse/partition.hpp"

namespace fusewise::fuse {

// What one kernel holds. These keep compiling quick, and a launch within CUDA's parameter limit.
inline constexpr int max_cost = 512, max_operands = 40, max_scalars = 128, max_reductions = 8;

inline bool has_room(const Dag& dag, const Group& group) {
  // The taps of a window must not be split, or a temporary would hold every window.
  const int most_operands =
      max_operands + (dag.has_windows() ? dag.request.backend.max_loads_of_taps() : 0);
  return group.cost < max_cost && group.operands < most_operands && group.scalars < max_scalars;
}

/// A fuller group takes no further output, so that those it has can still grow.
inline bool has_room_for_output(const Group& group) {
  return group.operands <= max_operands * 7 / 10 && group.cost <= max_cost * 3 / 4 &&
         group.scalars <= max_scalars * 3 / 4 && group.reductions < max_reductions;
}

/// Whether computing an element-wise vertex at each of its uses costs more than storing it.
bool repeats_too_much(const Partition& partition, Handle vertex);

/// The use, if any, that computes the whole vertex before all other uses run, and can store it for
/// them.
Handle find_producer(const Partition& partition, Handle vertex);

/// Whether a vertex is broadcast so widely that computing it once, in a kernel of its own, pays.
bool is_worth_hoisting(const Partition& partition, Handle vertex);

}  // namespace fusewise::fuse
