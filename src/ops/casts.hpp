#pragma once

#include <fusewise/expr.hpp>

#include "ops/element.hpp"

namespace fusewise::ops {

/// `astype`: one rounding, straight from the source.
Element cast(const Element& x, DType dtype, CastOptions options = {});

/// Nodes for `astype` and `bitcast`, with the `Attributes::options` that they take.
extern const Definition astype_definition;
std::uint32_t astype_options(CastOptions options);

/// A float64 that has the sign of a 64-bit integer less a float64, or is 0 if they are equal.
extern const Definition difference_definition;

/// Takes a 16-bit float, and gives the greatest float32 that rounds to no more than it. With the
/// option, the least that rounds to no less.
extern const Definition rounding_bound_definition;
inline constexpr std::uint32_t rounding_bound_least = 1;

/// Makes a complex number of its two parts.
extern const Definition complex_definition;
extern const Definition bitcast_definition;
/// Without this option, a NaN in the result is stored as the canonical one.
inline constexpr std::uint32_t bitcast_keeps_bits = 1;

}  // namespace fusewise::ops
