// Encoding an element takes most of the time of a prologue that only widens and scales small
// integers or 8-bit floats. The programs here give the same values sooner, but for the sign of a
// zero and the payload of a NaN, which no sum shows.
#pragma once

#include "ir/program.hpp"

namespace fusewise::host {

/// Rounds by float arithmetic, which holds only for moderate scales and zero points.
struct Shortcut {
  ir::Program prologue;
  /// Stores whether the operands that it loads are out of that range.
  ir::Program guard;
};

struct ShortPrologue {
  ir::Program prologue;
  std::optional<Shortcut> shortcut = {};
};

/// For a prologue that stores floats of 16 bits or more. The results store the same values as
/// `stored`, which is `dtype` or the dtype that it is computed in.
std::optional<ShortPrologue> shorten_dequantising(const ir::Program& prologue, DType dtype,
                                                  DType stored);

}  // namespace fusewise::host
