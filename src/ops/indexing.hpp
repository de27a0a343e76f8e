#pragma once

// The steps of an indexed read or write. Addresses are as kernels count them.

#include "ops/element.hpp"

namespace fusewise::ops {

/// The address that an index names, as uint64, or 0 if it is out of range. Its int64 operands are
/// the index, the offset of the line that it indexes, and the four words of an indexed operand.
extern const Definition address_definition;
/// The element at an address.
extern const Definition fetch_definition;

/// Takes an address, an element to write there, and the loop's position counted from 1. That is 0
/// in lanes past the loop's end, which write nothing.
extern const Definition put_definition;
/// Takes an address and that position, and leaves the highest position there as uint32.
extern const Definition claim_definition;

/// `where`, for two elements of one dtype.
extern const Definition choose_definition;
/// With this option it chooses between the bits that they would be stored as.
inline constexpr std::uint32_t choose_keeps_bits = 1;

}  // namespace fusewise::ops
