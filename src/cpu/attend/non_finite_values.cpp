#include "cpu/attend/non_finite_values.hpp"

#include <cstring>

#include "cpu/contract/call.hpp"

namespace fusewise::host {
namespace {

/// Calls `visit` with the bits of an infinity, as an unsigned integer of the dtype's width.
auto with_infinity(DType dtype, const auto& visit) {
  const FloatFormat format = traits(dtype).format;
  const std::uint64_t bits = format.sign_bit() - (std::uint64_t{1} << format.fraction_bits);
  if (traits(dtype).bits == 16) return visit(static_cast<std::uint16_t>(bits));
  return traits(dtype).bits == 32 ? visit(static_cast<std::uint32_t>(bits)) : visit(bits);
}

template <class Bits>
bool is_non_finite(std::uintptr_t row, int column, Bits infinity) {
  Bits bits = 0;
  std::memcpy(&bits, pointer_to<Bits>(row) + column, sizeof(Bits));
  return (bits & infinity) == infinity;
}

/// It takes a word at a time: adding 1 to an exponent
/// carries into the sign only if it is all ones.
template <class Bits>
bool is_all_finite(Rows matrix, std::int64_t rows, int columns, Bits infinity) {
  constexpr int lanes = 8 / sizeof(Bits);
  const std::uint64_t exponents = UINT64_MAX / std::numeric_limits<Bits>::max() * infinity;
  const std::uint64_t ones = exponents & ~(exponents << 1);
  std::uint64_t carries = 0;
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto* const bytes = pointer_to<const std::byte>(matrix[row]);
    for (std::ptrdiff_t i = 0; i < columns / lanes; ++i) {
      std::uint64_t word = 0;
      std::memcpy(&word, bytes + 8 * i, 8);
      carries |= (word & exponents) + ones;
    }
    for (int column = columns / lanes * lanes; column < columns; ++column) {
      if (is_non_finite(matrix[row], column, infinity)) return false;
    }
  }
  return (carries & ~exponents) == 0;
}

}  // namespace

NonFiniteValues::NonFiniteValues(const kernel::Attention& attention,
                                 const AttentionBlocking& blocking)
    : blocking_(blocking), value_size_(attention.value_size) {}

bool NonFiniteValues::have_reached(const kernel::Attention& attention, Rows sums,
                                   std::int64_t rows) {
  const int end = RowSums::values + attention.value_size;
  return with_infinity(attention.compute_dtype(), [&](auto infinity) {
    int count = 0;
    for (std::int64_t row = 0; row < rows; ++row) {
      for (int word = RowSums::values; word < end; ++word)
        count += is_non_finite(sums[row], word, infinity) ? 1 : 0;
    }
    return count > 0;
  });
}

void NonFiniteValues::take_from(Rows values, DType dtype, Interval keys) {
  with_infinity(dtype, [&]<class Bits>(Bits infinity) {
    for (std::int64_t row = 0; row < keys.size(); ++row) {
      Columns& columns = of_keys_[(keys.first + row) % max_keys].reset();
      for (int column = 0; column < value_size_; ++column) {
        if (!is_non_finite(values[row], column, infinity)) continue;
        columns.set(column);
        pointer_to<Bits>(values[row])[column] = 0;
      }
    }
  });
}

void NonFiniteValues::spoil(std::uintptr_t sums, const Columns& columns) const {
  if (columns.none()) return;
  blocking_.with_word([&]<class Word>(Word) {
    for (int column = 0; column < value_size_; ++column) {
      if (columns[column])
        pointer_to<Word>(sums)[RowSums::values + column] = std::numeric_limits<Word>::quiet_NaN();
    }
  });
}

Rows made_finite(Rows matrix, DType dtype, std::int64_t rows, int columns, Rows spare) {
  return with_infinity(dtype, [&]<class Bits>(Bits infinity) {
    if (is_all_finite(matrix, rows, columns, infinity)) return matrix;
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::span own(pointer_to<Bits>(spare[row]), columns);
      std::memcpy(own.data(), pointer_to<void>(matrix[row]), own.size_bytes());
      for (Bits& bits : own) {
        const Bits magnitude = bits & std::numeric_limits<Bits>::max() >> 1;
        if (magnitude >= infinity) bits = magnitude == infinity ? bits - 1 : 0;
      }
    }
    return spare;
  });
}

}  // namespace fusewise::host
