#pragma once

#include <array>

#include "ops/element.hpp"

namespace fusewise::ops {

/// How a reduction makes one tuple of two.
enum class Reducer : std::uint8_t {
  // These are exactly commutative.
  sum,
  prod,
  min,
  max,
  /// Of pairs of a uint64 key and an int64 position: the first of the greatest.
  argmax,
  /// Of the pairs of exponent and fraction that exp_parts.hpp describes.
  sum_of_powers,
  logaddexp,

  // These take pairs of a value and a position, and keep the left one of a tie. So they are only
  // for runs, whose order is known. NaN beats any number.
  first_min,
  first_max,
};

std::string_view to_string(Reducer reducer);

/// Takes two tuples, one after the other, and gives value `result` of their combination.
Element combine(Reducer reducer, std::span<const Element> tuples, std::size_t result);
/// The same as an element-wise operation.
extern const Definition combine_definition;
std::uint32_t combine_options(Reducer reducer, std::size_t result);

/// For each part of value `result` of the tuple that changes nothing, its bits in a compute dtype.
std::array<std::uint64_t, 2> identity_bits(Reducer reducer, DType dtype, std::size_t result);
/// Whether the result depends on how the elements are grouped.
bool is_ordered(Reducer reducer, DType dtype);

/// Takes a position, a length and a value. From the length on, it gives the identity of the reducer
/// that is its option. A reduction of that may stop at the length.
extern const Definition truncate_definition;

/// A uint64 key that orders as its operand does, with NaN highest.
extern const Definition key_definition;
/// Packs the key of a 32-bit element and its int64 position into one uint64, such that the `max` is
/// that of the first greatest element.
extern const Definition rank_definition;
/// The option of both that orders the least element highest.
inline constexpr std::uint32_t least_first = 1;
/// The position in a rank.
extern const Definition position_definition;

}  // namespace fusewise::ops
