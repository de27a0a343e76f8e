// How many columns the main kernel takes at a time.
#pragma once

#include "cpu/codegen/access.hpp"
#include "cpu/codegen/uniform_values.hpp"

namespace fusewise::host {

struct Lanes {
  static constexpr int unlimited = 512;

  /// The most lanes that fit in a row. It takes few values, since each needs a kernel of its own.
  static int most_in(std::int64_t columns) {
    return columns < 16 ? 8 : columns < 32 ? 16 : columns < 64 ? 32 : unlimited;
  }

  Lanes() = default;
  /// For the operands that the program uses. A vector is one register, or has at `most` so many.
  Lanes(const UniformValues& values, std::span<const kernel::Operand> operands,
        std::span<const Access> accesses, int most = unlimited);

  bool may_stream(const kernel::Operand& operand) const;

  int in_register = 1;
  /// Of a whole vector, which is 1, 2, 4 or 8 registers.
  int in_vector = 1;
  /// Whether a whole vector that needs a rare block leaves the main loop, and is done again one
  /// register at a time. The rare code, which is most of such a program, is then printed only once.
  bool has_side_exit = false;
  /// Whether several outputs get only part of a cache line from each vector. Streaming those
  /// makes a Zen 3 up to ten times slower.
  bool splits_lines = false;
};

}  // namespace fusewise::host
