#pragma once

#include <vector>

#include "kernel/unrolling.hpp"

namespace fusewise::kernel {

/// Connects the operands that a formula names to the ports of the loop that runs it.
struct PortMap {
  struct Entry {
    std::uint16_t port;
    /// If not negative, the port holds an index that is a multiple of `copies`, and this is to be
    /// added to it.
    std::int16_t index_residue = -1;
  };

  /// How many times the formula is traced at each position.
  int copies = 1;
  /// For each copy, one for each of the loop's original operands.
  std::vector<Entry> entries;
};

/// Unrolls an axis into copies of the formula, if that pays, and joins operands that are the same
/// or are neighbours in memory. This is how pixels, pairs and complex numbers all become plain
/// vectors.
PortMap assign_ports(Loop& loop, const Formula& formula, Sharing sharing);

/// Each operand is one port.
PortMap one_port_each(const Loop& loop);

}  // namespace fusewise::kernel
