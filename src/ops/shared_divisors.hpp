#pragma once

// Division in fewer steps, by a divisor that many elements share. The results are those of the
// catalogue's operations.

#include "ops/element.hpp"

namespace fusewise::ops {

/// What stands in for an integer divisor.
enum class DivisorPart : std::uint8_t { multiplier, addend, shift, threshold };

DType part_dtype(DivisorPart part, DType divisor);

/// The part of a divisor that the options name.
extern const Definition divisor_part_definition;
/// `floor_divide` of integers, from the dividend and the parts. Only signed ones have a threshold.
extern const Definition quotient_definition;
/// `remainder` and `fmod` of integers, from the dividend, the divisor and that quotient.
extern const Definition remainder_definition;
extern const Definition fmod_definition;

/// `divide` in float32, where most of the work depends on the divisor alone.
extern const Definition shared_divide_definition;

}  // namespace fusewise::ops
