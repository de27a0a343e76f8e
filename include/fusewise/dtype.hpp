#pragma once

#include <complex>
#include <concepts>
#include <cstdint>
#include <fusewise/export.hpp>
#include <iosfwd>
#include <span>
#include <string_view>

namespace fusewise {

enum class DType : std::uint8_t {
  bool_,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
  // For storage: operations read the 8-bit floats as float32 and the 4-bit integers as int8.
  float8_e4m3fn,
  float8_e5m2,
  /// The powers of two that scale the blocks of the MX formats.
  float8_e8m0fnu,
  int4,
  uint4,
};
using enum DType;

/// Families of dtypes, in the order of promotion.
enum class Kind : std::uint8_t { boolean, integer, floating, complex };

FUSEWISE_API std::span<const DType> all_dtypes();
FUSEWISE_API std::string_view to_string(DType dtype);
FUSEWISE_API int bit_width(DType dtype);
FUSEWISE_API Kind kind_of(DType dtype);

/// The dtype of an operation on two tensors of these dtypes.
FUSEWISE_API DType result_type(DType a, DType b);

FUSEWISE_API std::ostream& operator<<(std::ostream& stream, DType dtype);

/// A C++ type that has a dtype.
template <class T>
concept HostNumber =
    (std::integral<T> && sizeof(T) <= 8) || std::same_as<T, float> || std::same_as<T, double> ||
    std::same_as<T, std::complex<float>> || std::same_as<T, std::complex<double>>;

template <HostNumber T>
inline constexpr DType dtype_of = [] {
  constexpr std::size_t bytes = sizeof(T);
  if (std::same_as<T, bool>) return bool_;
  if (std::signed_integral<T>)
    return bytes == 1 ? int8 : bytes == 2 ? int16 : bytes == 4 ? int32 : int64;
  if (std::unsigned_integral<T>)
    return bytes == 1 ? uint8 : bytes == 2 ? uint16 : bytes == 4 ? uint32 : uint64;
  if (std::floating_point<T>) return bytes == 4 ? float32 : float64;
  return bytes == 8 ? complex64 : complex128;
}();

/// How `astype` treats a value that the new dtype cannot hold exactly.
enum class Rounding : std::uint8_t { nearest_even, toward_zero, up, down, nearest_away };

}  // namespace fusewise
