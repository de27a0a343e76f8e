#pragma once

// A sort as back ends see it: a loop over (batches..., row), with at least one batch axis.
//
// The prologue computes an unsigned key at each position of a row, and perhaps a value for the key
// to carry. The keys are put in ascending order, and equal ones in the order of their positions.
// The epilogue then runs at the first `count` positions, on the key that has arrived there and on
// its value. Only one result is right, so a schedule may use any algorithm.
//
// A sort may instead sum the values of each key, in their order and as a reduce would. The epilogue
// then runs for each key below `count`, which may exceed the row's length, on the number of its
// values and on their sum. Keys are at most `count`.
//
// The loop's first operands are the epilogue's, and the rest the prologue's. Each is one port. No
// store reaches what the prologue loads, so the prologue may run at any time, and more than once.

#include "core/key.hpp"
#include "kernel/loop.hpp"
#include "ops/sort_keys.hpp"

namespace fusewise::kernel {

struct Sort {
  /// Positions fit an int32.
  static constexpr std::int64_t max_length = INT32_MAX;

  static constexpr std::size_t epilogue_program = 0, prologue_program = 1;
  /// The prologue stores these ports and the epilogue loads them. They are counted from the end of
  /// the operands', and are also the `position`s of the terms of `Formula::Kind::product`.
  static constexpr std::size_t key_port = 0, value_port = 1, own_ports = 2;

  /// What goes with each key.
  enum class Values : std::uint8_t { none, positions, computed };

  /// No key has a higher bit.
  int key_bits;
  /// In ascending order.
  std::optional<std::array<ops::Ties, 2>> ties;
  std::int64_t count;
  Values values = Values::none;
  /// Of the value's port: 32 or 64.
  int value_bits = 32;
  /// If it sums, in which dtype: float32, float64, uint32 or uint64. Integer sums come with a
  /// number of 1, however many values they have.
  std::optional<DType> summed = {};
  std::size_t epilogue_operands = 0;
  /// Its share of the loop's cost.
  int prologue_cost = 0;
  /// Among the formula's terms. Those of the prologue come last.
  std::uint16_t first_prologue_term = 0;
  std::uint16_t key_term = 0;
  std::uint16_t value_term = 0;

  int key_port_bits() const { return key_bits > 32 ? 64 : 32; }

  void add_to(Key& key) const {
    key.add(key_bits, values, value_bits, epilogue_operands, key_term, value_term, ties.has_value(),
            summed.value_or(bool_));
    if (ties) key.add(*ties);
  }
};

/// Names the parts of a sort's loop.
struct SortLoop {
  const Loop& loop;
  const Sort& sort;

  std::size_t row_axis() const { return loop.inner(); }
  std::size_t batch_axis() const { return loop.inner() - 1; }
  std::int64_t length() const { return loop.extents.back(); }
  std::int64_t rows() const { return loop.size() / length(); }

  std::span<const Operand> epilogue() const {
    return std::span(loop.operands).first(sort.epilogue_operands);
  }
  std::span<const Operand> prologue() const {
    return std::span(loop.operands).subspan(sort.epilogue_operands);
  }
  /// Whether the neighbours in memory of the largest of some operands belong to different rows.
  bool lies_across(std::span<const Operand> operands) const {
    if (operands.empty()) return false;
    const auto largest = std::ranges::max_element(
        operands, {}, [&](const Operand& operand) { return loop.bytes_of(operand); });
    const std::int64_t step = std::abs(largest->strides[batch_axis()]);
    return step != 0 && step < std::abs(largest->strides.back());
  }
};

}  // namespace fusewise::kernel
