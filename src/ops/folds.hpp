#pragma once

#include <array>

#include "ops/element.hpp"

namespace fusewise::ops {

/// How a reduction makes one value of two. Each is exactly commutative.
enum class Fold : std::uint8_t { sum, prod, min, max };

std::string_view to_string(Fold fold);

Element combine(Fold fold, const Element& a, const Element& b);
/// The same as an element-wise node, whose options are the fold.
extern const Definition combine_definition;
/// For each part, the bits of the value that changes nothing, in a compute dtype.
std::array<std::uint64_t, 2> identity_bits(Fold fold, DType dtype);
/// Whether the result depends on how the elements are grouped.
bool is_ordered(Fold fold, DType dtype);

/// Packs an element and its int64 position into a rank, such that the `max` of ranks is that of the
/// first NaN, or else of the first greatest element. A rank is a uint64 if both fit in 32 bits, and
/// otherwise a complex128.
extern const Definition rank_definition;
/// The option that ranks the least element highest.
inline constexpr std::uint32_t rank_least_first = 1;
/// The position in a rank.
extern const Definition position_definition;

}  // namespace fusewise::ops
