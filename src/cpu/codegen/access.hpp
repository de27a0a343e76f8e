#pragma once

#include <span>
#include <string>

#include "kernel/loop.hpp"

namespace fusewise::host {

/// How a row of an operand lies in memory.
enum class Access : std::uint8_t {
  contiguous,
  broadcast,
  reversed,
  every_second,
  every_third,
  every_fourth,
  strided,
  /// Copied to a buffer first, where it is contiguous.
  staged,
};

/// For `explain`: " load 32-bit contiguous, store 8-bit strided".
std::string describe_accesses(std::span<const kernel::Operand> operands,
                              std::span<const Access> accesses);

/// How a kernel whose columns run along `axis` reaches an operand that is not staged.
Access direct_access(const kernel::Operand& operand, std::size_t axis);
/// `direct_access` takes all axes but the last for those of the rows.
kernel::Operand with_axis_last(kernel::Operand operand, std::size_t axis);

}  // namespace fusewise::host
