#include "oracle/numbers.hpp"

#include <bit>
#include <cmath>

namespace fusewise::oracle {
namespace {

constexpr Real infinity = std::numeric_limits<Real>::infinity();
constexpr Real not_a_number = std::numeric_limits<Real>::quiet_NaN();

struct Format {
  int fraction_bits;
  int least_exponent;
  Real greatest;
  /// What lies beyond `greatest`.
  Real overflow = infinity;
};

Format format_of(DType dtype) {
  switch (dtype) {
    case float8_e4m3fn:
      return {3, -6, 448, not_a_number};
    case float8_e5m2:
      return {2, -14, 57344};
    case float16:
      return {10, -14, 65504};
    case bfloat16:
      return {7, -126, 0x1.fep127L};
    case float32:
      return {23, -126, std::numeric_limits<float>::max()};
    default:
      return {52, -1022, std::numeric_limits<double>::max()};
  }
}

bool is_unsigned(DType dtype) { return to_string(dtype).starts_with('u'); }
Bits ones(int count) { return (Bits{1} << count) - 1; }

Real to_whole(Real x, Rounding rounding) {
  switch (rounding) {
    case Rounding::nearest_even:
      return std::rint(x);
    case Rounding::toward_zero:
      return std::trunc(x);
    case Rounding::up:
      return std::ceil(x);
    case Rounding::down:
      return std::floor(x);
    default:
      return std::round(x);
  }
}

/// float8_e8m0fnu, which has no zero and no sign.
Real to_power_of_two(Real x, CastOptions options) {
  constexpr Real lowest = 0x1p-127L, highest = 0x1p127L;
  if (std::isnan(x) || (!options.saturate && (x < 0 || std::isinf(x)))) return not_a_number;
  if (x <= lowest) return lowest;
  if (std::isinf(x)) return highest;
  const Rounding rounding = options.rounding.value_or(Rounding::nearest_even);
  const int exponent = std::ilogb(x);
  const Real rounded = std::ldexp(to_whole(std::ldexp(x, -exponent), rounding), exponent);
  const bool stays_finite =
      options.saturate || rounding == Rounding::toward_zero || rounding == Rounding::down;
  return rounded <= highest ? rounded : stays_finite ? highest : not_a_number;
}

Real to_float(Real x, DType dtype, CastOptions options) {
  if (dtype == float8_e8m0fnu) return to_power_of_two(x, options);
  if (std::isnan(x) || x == 0) return x;
  if (!options.rounding && !options.saturate) {  // A shortcut for the tests of large tensors.
    if (dtype == float32) return static_cast<float>(x);
    if (dtype == float64) return static_cast<double>(x);
  }
  const Format format = format_of(dtype);
  if (std::isinf(x)) return std::copysign(options.saturate ? format.greatest : format.overflow, x);

  const Rounding rounding = options.rounding.value_or(Rounding::nearest_even);
  const int quantum = std::max(std::ilogb(x), format.least_exponent) - format.fraction_bits;
  const Real rounded = std::ldexp(to_whole(std::ldexp(x, -quantum), rounding), quantum);
  if (std::abs(rounded) <= format.greatest) return rounded;
  const bool stays_finite = options.saturate || rounding == Rounding::toward_zero ||
                            rounding == (x > 0 ? Rounding::down : Rounding::up);
  return std::copysign(stays_finite ? format.greatest : format.overflow, x);
}

Real to_integer(Real x, DType from, DType to, CastOptions options) {
  if (std::isnan(x)) return 0;
  if (kind_of(from) == Kind::floating || options.saturate) {
    x = std::clamp(to_whole(x, options.rounding.value_or(Rounding::toward_zero)),
                   static_cast<Real>(least(to)), static_cast<Real>(greatest(to)));
  }
  return static_cast<Real>(wrapped(static_cast<Integer>(x), to));
}

Real decode_float(Bits bits, DType dtype) {
  if (dtype == float32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  if (dtype == float64) return std::bit_cast<double>(static_cast<std::uint64_t>(bits));
  if (dtype == float8_e8m0fnu) {
    const auto exponent = static_cast<std::uint8_t>(bits);
    return exponent == 255 ? not_a_number : std::ldexp(1.0L, exponent - 127);
  }
  const Format format = format_of(dtype);
  const auto magnitude = static_cast<int>(bits & ones(bit_width(dtype) - 1));
  const int fraction = magnitude % (1 << format.fraction_bits);
  const int exponent = magnitude >> format.fraction_bits;
  const int significand = exponent == 0 ? fraction : fraction + (1 << format.fraction_bits);
  Real value = std::ldexp(static_cast<Real>(significand),
                          std::max(exponent - 1, 0) + format.least_exponent - format.fraction_bits);
  if (value > format.greatest) value = fraction == 0 ? infinity : not_a_number;
  return (bits >> (bit_width(dtype) - 1) & 1) != 0 ? -value : value;
}

Bits encode_float(Real x, DType dtype) {
  const int width = bit_width(dtype);
  if (dtype == float8_e8m0fnu) return std::isnan(x) ? 255 : std::ilogb(x) + 127;
  if (std::isnan(x)) return ones(width - 1);
  if (dtype == float32) return std::bit_cast<std::uint32_t>(static_cast<float>(x));
  if (dtype == float64) return std::bit_cast<std::uint64_t>(static_cast<double>(x));
  const Format format = format_of(dtype);
  const Bits sign = std::signbit(x) ? Bits{1} << (width - 1) : 0;
  if (std::isinf(x)) return sign | (ones(width - 1) - ones(format.fraction_bits));
  const int exponent = std::max(std::ilogb(x), format.least_exponent);
  const auto significand =
      static_cast<Bits>(std::ldexp(std::abs(x), format.fraction_bits - exponent));
  return sign | ((static_cast<Bits>(exponent - format.least_exponent) << format.fraction_bits) +
                 significand);
}

}  // namespace

DType read_as(DType dtype) {
  if (dtype == int4 || dtype == uint4) return int8;
  return kind_of(dtype) == Kind::floating && bit_width(dtype) == 8 ? float32 : dtype;
}

DType computed_as(DType dtype) {
  return dtype == float16 || dtype == bfloat16 ? float32 : read_as(dtype);
}

DType floating(DType dtype) {
  if (kind_of(dtype) >= Kind::floating) return read_as(dtype);
  return bit_width(dtype) == 64 ? float64 : float32;
}

DType part_of(DType dtype) {
  return dtype == complex64 ? float32 : dtype == complex128 ? float64 : dtype;
}

DType widened(DType dtype) {
  return dtype == float32 ? float64 : dtype == complex64 ? complex128 : dtype;
}

std::optional<DType> promote(DType a, DType b) {
  a = read_as(a);
  b = read_as(b);
  if (a == b) return a;
  if (kind_of(a) < kind_of(b)) std::swap(a, b);
  if (kind_of(a) == Kind::complex) return part_of(b) == float64 ? complex128 : a;
  if (kind_of(a) != kind_of(b)) return a;
  if (kind_of(a) == Kind::floating) return a == float64 || b == float64 ? float64 : float32;
  for (const DType both : {int8, uint8, int16, uint16, int32, uint32, int64, uint64}) {
    if (least(both) <= std::min(least(a), least(b)) &&
        greatest(both) >= std::max(greatest(a), greatest(b))) {
      return both;
    }
  }
  return std::nullopt;
}

DType promote_with_scalar(DType tensor, Kind scalar) {
  if (scalar <= kind_of(tensor)) return read_as(tensor);
  if (scalar == Kind::integer) return int64;
  if (scalar == Kind::floating) return floating(tensor);
  return floating(tensor) == float64 ? complex128 : complex64;
}

Integer least(DType integer) { return is_unsigned(integer) ? 0 : -greatest(integer) - 1; }

Integer greatest(DType integer) {
  return static_cast<Integer>(ones(bit_width(integer) - (is_unsigned(integer) ? 0 : 1)));
}

Integer wrapped(Integer x, DType integer) {
  const auto low = static_cast<Integer>(static_cast<Bits>(x) & ones(bit_width(integer)));
  return low > greatest(integer) ? low - (Integer{1} << bit_width(integer)) : low;
}

Number convert(Number x, DType from, DType to, CastOptions options) {
  if (kind_of(from) != Kind::complex) x.imag = 0;
  switch (kind_of(to)) {
    case Kind::boolean:
      return {x.real != 0 || x.imag != 0 ? 1.0L : 0.0L};
    case Kind::integer:
      return {to_integer(x.real, from, to, options)};
    default:
      return {to_float(x.real, part_of(to), options), to_float(x.imag, part_of(to), options)};
  }
}

Number decode(Bits bits, DType dtype) {
  switch (kind_of(dtype)) {
    case Kind::boolean:
      return {bits != 0 ? 1.0L : 0.0L};
    case Kind::integer:
      return {static_cast<Real>(wrapped(static_cast<Integer>(bits), dtype))};
    case Kind::floating:
      return {decode_float(bits, dtype)};
    default:
      return {decode_float(bits, part_of(dtype)),
              decode_float(bits >> bit_width(dtype) / 2, part_of(dtype))};
  }
}

Bits encode(Number x, DType dtype) {
  switch (kind_of(dtype)) {
    case Kind::floating:
      return encode_float(x.real, dtype);
    case Kind::complex:
      return encode_float(x.real, part_of(dtype)) | encode_float(x.imag, part_of(dtype))
                                                        << bit_width(dtype) / 2;
    default:
      return static_cast<Bits>(static_cast<Integer>(x.real)) & ones(bit_width(dtype));
  }
}

}  // namespace fusewise::oracle
