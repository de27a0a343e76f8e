#pragma once

#include <array>
#include <fusewise/scalar.hpp>
#include <string_view>

namespace fusewise {

/// bool, int64, uint64, float64 or complex128: the dtype that holds a scalar as it is.
DType dtype_of_scalar(const Scalar& scalar);

/// The one of those that holds every value of `dtype`.
DType widest_dtype(DType dtype);

/// Its real part, in a type that holds both any 64-bit integer and any double.
long double exact_value(const Scalar& scalar);

/// Throws if `dtype` is an integer dtype, and the whole part of `scalar` is outside its range.
void check_fits(std::string_view operation, const Scalar& scalar, DType dtype);

/// The bits of each part of `scalar` in a compute dtype of its kind or a higher one.
std::array<std::uint64_t, 2> scalar_bits(const Scalar& scalar, DType dtype);

/// The bits of each part of `scalar` in its own dtype.
std::array<std::uint64_t, 2> scalar_bits(const Scalar& scalar);

/// The scalar stored at `address`, where `dtype` is complex or a `widest_dtype`.
Scalar read_scalar(const void* address, DType dtype);

}  // namespace fusewise
