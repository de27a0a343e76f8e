#pragma once

#include <array>
#include <cstdint>
#include <fusewise/dtype.hpp>
#include <string_view>

namespace fusewise {

/// A binary floating-point format. All but e8m0 have a sign bit and subnormals.
struct FloatFormat {
  int exponent_bits = 0;
  int fraction_bits = 0;
  /// Without infinities, the top exponent holds finite values and one NaN of each sign.
  bool has_infinity = true;

  constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  constexpr std::uint64_t sign_bit() const { return 1ULL << (exponent_bits + fraction_bits); }
  /// All ones but the sign. NVIDIA's conversions give this NaN, so it is free there.
  constexpr std::uint64_t canonical_nan() const { return sign_bit() - 1; }
  /// What a value too large for the format becomes: infinity, or NaN if it has none.
  constexpr std::uint64_t overflow() const {
    return has_infinity ? sign_bit() - (1ULL << fraction_bits) : canonical_nan();
  }
  constexpr std::uint64_t max_finite() const { return overflow() - 1; }
};

struct DTypeTraits {
  std::string_view name;
  int bits;
  Kind kind;
  bool is_signed;
  /// The dtype in which its values are computed.
  DType compute;
  /// Of a float, or of each part of a complex number.
  FloatFormat format = {};
};

inline constexpr auto dtype_table = std::to_array<DTypeTraits>({
    {"bool", 8, Kind::boolean, false, bool_},
    {"int8", 8, Kind::integer, true, int8},
    {"int16", 16, Kind::integer, true, int16},
    {"int32", 32, Kind::integer, true, int32},
    {"int64", 64, Kind::integer, true, int64},
    {"uint8", 8, Kind::integer, false, uint8},
    {"uint16", 16, Kind::integer, false, uint16},
    {"uint32", 32, Kind::integer, false, uint32},
    {"uint64", 64, Kind::integer, false, uint64},
    {"float16", 16, Kind::floating, true, float32, {5, 10}},
    {"bfloat16", 16, Kind::floating, true, float32, {8, 7}},
    {"float32", 32, Kind::floating, true, float32, {8, 23}},
    {"float64", 64, Kind::floating, true, float64, {11, 52}},
    {"complex64", 64, Kind::complex, true, complex64, {8, 23}},
    {"complex128", 128, Kind::complex, true, complex128, {11, 52}},
    {"float8_e4m3fn", 8, Kind::floating, true, float32, {4, 3, false}},
    {"float8_e5m2", 8, Kind::floating, true, float32, {5, 2}},
    {"float8_e8m0fnu", 8, Kind::floating, false, float32, {8, 0, false}},
    {"int4", 4, Kind::integer, true, int8},
    {"uint4", 4, Kind::integer, false, int8},
});

constexpr const DTypeTraits& traits(DType dtype) {
  return dtype_table[static_cast<std::size_t>(dtype)];
}

constexpr bool is_complex(DType dtype) { return traits(dtype).kind == Kind::complex; }

constexpr bool is_half(DType dtype) { return dtype == float16 || dtype == bfloat16; }

/// The dtype of each part of a complex number; any other dtype itself.
constexpr DType real_dtype(DType dtype) {
  return dtype == complex64 ? float32 : dtype == complex128 ? float64 : dtype;
}

/// The dtype that operations see: storage-only dtypes widen.
constexpr DType read_dtype(DType dtype) {
  return dtype >= float8_e4m3fn ? traits(dtype).compute : dtype;
}

constexpr DType integer_dtype(int bits, bool is_signed) {
  if (is_signed) return bits <= 8 ? int8 : bits == 16 ? int16 : bits == 32 ? int32 : int64;
  return bits <= 8 ? uint8 : bits == 16 ? uint16 : bits == 32 ? uint32 : uint64;
}

constexpr std::uint64_t integer_max(DType dtype) {
  return ~0ULL >> (64 - traits(dtype).bits + (traits(dtype).is_signed ? 1 : 0));
}

constexpr std::int64_t integer_min(DType dtype) {
  return traits(dtype).is_signed ? -static_cast<std::int64_t>(integer_max(dtype)) - 1 : 0;
}

}  // namespace fusewise
