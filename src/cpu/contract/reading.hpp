#pragma once

#include "core/key.hpp"
#include "cpu/codegen/access.hpp"
#include "kernel/product.hpp"

namespace fusewise::host {

/// How a factor's operands reach vectors. The lanes run along one axis of its matrix, and a loop
/// steps along the other. They run along K for the matrix that is packed as the left one.
///
/// An operand that is contiguous along the steps is transposed a stage of steps at a time, as whole
/// words and before any prologue, which takes the fewest shuffles.
struct Reading {
  /// Words are transposed in squares whose sides have so many bits.
  static constexpr int square_bits = 128;
  /// The steps of a left matrix start at multiples of this, if it `needs_aligned_steps`.
  static constexpr int left_alignment = kernel::repeat_unit;

  /// The rows that a processor prefetches by itself, when they are read side by side.
  static constexpr int max_streams = 8;

  struct Source {
    /// Among the loop's operands.
    std::size_t position;
    /// Along the lanes: contiguous, broadcast or strided.
    Access access;
    int lane_repeat;
    int step_repeat;
    /// Whether it has one value for a whole stage.
    bool is_steady;
    bool is_transposed = false;
  };

  Reading(kernel::ProductLoop parts, std::size_t number, bool is_packed_left);
  Reading(std::span<const kernel::Operand> operands, std::size_t first_position,
          std::size_t line_axis, std::size_t k_axis, bool is_packed_left);

  bool transposes() const { return transposed_bits != 0; }
  bool needs_aligned_steps() const;
  void add_to(Key& key) const;
  std::string_view describe() const;

  /// Among the product's factors.
  std::size_t factor = 0;
  bool is_left;
  std::vector<Source> sources;
  /// Of the elements of all the transposed operands.
  int transposed_bits = 0;
  /// In steps.
  int stage = 0;
};

}  // namespace fusewise::host
