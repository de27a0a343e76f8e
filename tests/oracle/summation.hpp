#pragma once

// Matrix products in the documented order of summation, one term at a time.

#include <span>

#include "oracle/dice.hpp"

namespace fusewise::oracle {

/// Adds products of numbers of `dtype` to an accumulator, as within one chunk.
double chain_products(DType dtype, std::span<const double> a, std::span<const double> b,
                      double accumulator = 0);

/// The unrounded sums of two CPU matrices. For 8- and 16-bit floats they are those of
/// `Precision::portable`.
Tensor multiply_in_order(const Tensor& a, const Tensor& b);

/// The same for `scaled_matmul`.
Tensor multiply_in_order(const Tensor& a, const Tensor& b, const Tensor& a_scales,
                         const Tensor& b_scales);

enum class Spread : std::uint8_t {
  moderate,
  /// With subnormal elements, and products that underflow if the dtype's can.
  tiny,
  /// With sums that overflow if the dtype's can.
  huge,
  /// Any exponent that leaves the sums finite, and many zeros.
  wide,
  /// Moderate, but for a few infinities and NaNs.
  special,
};
inline constexpr std::array spreads{Spread::moderate, Spread::tiny, Spread::huge, Spread::wide,
                                    Spread::special};

/// A row-major CPU matrix. Integers take any value.
Tensor random_matrix(Dice& dice, const Shape& shape, DType dtype, Spread spread = Spread::moderate);

/// A CPU matrix on a device, in either order, and sometimes padded or misaligned. Unlike
/// `place_at_random`, it compiles nothing for that device.
Tensor upload_at_random(Dice& dice, const Tensor& matrix, Device device);

}  // namespace fusewise::oracle
