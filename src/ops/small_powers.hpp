#pragma once

// `pow` by multiplication, for the multiples of 1/2 above -8 and up to 8.

#include <optional>

#include "ops/element.hpp"

namespace fusewise::ops {

/// The place of `exponent` among those, if it is one.
std::optional<std::uint32_t> small_exponent_index(double exponent);

/// `pow` of floats, with the exponent whose place the options hold.
extern const Definition small_power_definition;

/// The same for an exponent that is known only when the kernel runs.
Value is_small_exponent(Value y);
Value small_power_of(Value x, Value y);

}  // namespace fusewise::ops
