#pragma once

#include "ops/element.hpp"

namespace fusewise::ops {

/// `pow` of floats, without the quick way for usual operands.
extern const Definition general_pow_definition;

/// Leaves only the steps that `pow` of floats takes for this exponent. The bits stay the same.
void specialize_power(Application& pow, double exponent);

}  // namespace fusewise::ops
