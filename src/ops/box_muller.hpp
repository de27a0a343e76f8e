#pragma once

#include <array>

#include "ops/element.hpp"

namespace fusewise::ops {

/// Two independent standard normal values, `r cos θ` and `r sin θ`, from two random words of n
/// bits: r² = -2 ln((radial + ½) / 2^n) and θ = 2π angular / 2^n. They are float32 for uint32
/// words, and float64 for uint64.
std::array<Value, 2> box_muller(Value radial, Value angular);

}  // namespace fusewise::ops
