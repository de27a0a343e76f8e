#pragma once

// A sum of squares can overflow or underflow where its root does not. The norms and the variance
// then sum again, scaled by a power of two. A row program does that in its fallback, which
// kernel/regions.hpp describes, so that ordinary rows do not pay for it.

#include "ops/element.hpp"

namespace fusewise::ops {

/// Takes a row's mean square, and the centre that its deviations were taken from. Gives 1 if the
/// mean square can be trusted, and otherwise a power of two that brings the squares into range.
extern const Definition rescale_definition;

/// `where`, for a condition that has one value for each row and is seldom true.
extern const Definition where_rarely_definition;

/// Takes such a condition, and an element. Where the condition is false it gives 0, and a reduction
/// of it has no particular value.
extern const Definition if_needed_definition;

/// `(x - centre) * scale`, which overflows only if its result does. Takes `x`, `centre` and
/// `scale`.
extern const Definition deviation_definition;

/// Takes `eps` and `scale`, and gives `eps` for squares of scaled values. A positive one stays so.
extern const Definition scaled_eps_definition;

}  // namespace fusewise::ops
