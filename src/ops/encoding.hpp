#pragma once

#include "ops/element.hpp"

namespace fusewise::ops {

/// The unsigned type that carries the bits of one element, or of one part of a complex one.
constexpr DType bits_dtype(DType dtype) {
  return integer_dtype(traits(real_dtype(dtype)).bits, false);
}

/// The element that these bits store.
Element decode(DType dtype, Value bits, Value imag_bits = {});

/// `x` with its `bits` filled in, rounded to nearest-even and with NaN made canonical.
Element encode(const Element& x);

/// The bits of a float32 rounded to an 8- or 16-bit float.
Value encode_narrow_float(Value x, DType dtype, Rounding rounding, bool saturate);

}  // namespace fusewise::ops
