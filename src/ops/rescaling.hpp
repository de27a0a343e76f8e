#pragma once

// A sum of squares can overflow or underflow where its root does not. The norms and the variance
// then sum again, scaled by a power of two. That second sum is a pass of its own, which a kernel
// skips unless one of its rows needs it.

#include "ops/element.hpp"

namespace fusewise::ops {

/// Takes a row's mean square, and the centre that its deviations were taken from. Gives 1 if the
/// mean square can be trusted, and otherwise a power of two that brings the squares into range.
extern const Definition rescale_definition;

/// Takes a bool for each row, and an element. A fold of it has no particular value where the bool
/// is false, so a kernel may skip the fold.
extern const Definition if_needed_definition;

/// `(x - centre) * scale`, which overflows only if its result does. Takes `x`, `centre` and
/// `scale`.
extern const Definition deviation_definition;

}  // namespace fusewise::ops
