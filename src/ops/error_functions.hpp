#pragma once

#include "ops/wide.hpp"

namespace fusewise::ops {

/// `exp(x^2) erfc(x)`, from 0 to where erfc underflows.
Wide scaled_erfc(Wide x);

}  // namespace fusewise::ops
