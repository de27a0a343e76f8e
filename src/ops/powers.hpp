#pragma once

#include "ops/element.hpp"

namespace fusewise::ops {

/// Leaves only the steps that `pow` of floats takes for this exponent. The bits stay the same.
void specialize_power(Application& pow, double exponent);

}  // namespace fusewise::ops
