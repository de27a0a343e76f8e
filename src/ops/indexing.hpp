#pragma once

// The steps of an indexed read or write. Addresses are as kernels count them.

#include <fusewise/joins.hpp>

#include "ops/element.hpp"

namespace fusewise::ops {

/// Where the slice that an index names starts, as uint64, or 0 if the index is out of range. Its
/// int64 operands are the index, and the three words of an indexed operand.
extern const Definition address_definition;

// These take that address, and an int64 offset within the slice.
/// The element there.
extern const Definition fetch_definition;
/// Also takes an element, and writes it there.
extern const Definition put_definition;
/// Also takes the loop's position counted from 1, and leaves the highest there as uint32.
extern const Definition claim_definition;

// These read a padded view. Their slices are never null.
/// The element at a slice and an offset. With a third operand, only where that is true.
extern const Definition fetch_where_definition;
/// Takes those three and an element that was fetched, which it replaces where the mask is true.
/// That is seldom.
extern const Definition fetch_instead_definition;
/// The index that a mode of padding reads, given a coordinate and the extent.
extern const Definition fold_definition;
/// `repeats` says that a coordinate may be a whole extent out of range.
constexpr std::uint32_t fold_options(PadMode mode, bool repeats) {
  return static_cast<std::uint32_t>(mode) << 1 | (repeats ? 1 : 0);
}

/// `where`, for two elements of one dtype.
extern const Definition choose_definition;
/// With this option it chooses between the bits that they would be stored as.
inline constexpr std::uint32_t choose_keeps_bits = 1;

/// Takes a factor and a product of it. Where the factor is 0 it gives 0, even if the product is
/// NaN.
extern const Definition unless_zero_definition;

}  // namespace fusewise::ops
