// Conversions between dtypes, each with exactly one rounding.

#include "ops/casts.hpp"

#include <cmath>

#include "ir/builder.hpp"
#include "ops/definitions.hpp"
#include "ops/encoding.hpp"

namespace fusewise::ops {
namespace {

Value round_to_whole(Value x, Rounding rounding) {
  switch (rounding) {
    case Rounding::nearest_even:
      return round(x);
    case Rounding::up:
      return ceil(x);
    case Rounding::down:
      return floor(x);
    case Rounding::nearest_away:
      return round_away(x);
    default:
      return x;  // The conversion truncates.
  }
}

Value float_to_integer(Value x, DType dtype, Rounding rounding) {
  const DType type = traits(dtype).compute;
  const auto least = static_cast<double>(integer_min(dtype));
  const Value whole = select(x != x, 0, round_to_whole(x, rounding));
  const Value above_least = select(whole > least, whole, least);
  if (traits(dtype).bits <= x.format().fraction_bits) {
    const auto most = static_cast<double>(integer_max(dtype));
    const DType through = traits(dtype).bits < 32 ? int32 : type;
    return convert(convert(select(above_least < most, above_least, most), through), type);
  }
  // The float cannot hold the greatest integer, but holds the power of two after it.
  const double limit = std::ldexp(1.0, traits(dtype).bits - (traits(dtype).is_signed ? 1 : 0));
  const Value fits = above_least < limit;
  return select(fits, convert(select(fits, above_least, 0), type), integer_max(dtype));
}

Value integer_to_integer(Value x, DType dtype, bool saturate) {
  if (saturate && x.type() != bool_) {
    if (integer_min(dtype) > integer_min(x.type())) x = maximum(x, integer_min(dtype));
    if (integer_max(dtype) < integer_max(x.type())) x = minimum(x, integer_max(dtype));
  }
  return convert(x, traits(dtype).compute);
}

/// An exact number, as the float nearest to it and the float64 that is left over.
struct Approximation {
  Value nearest;
  Value residual;

  Value is_inexact() const { return (residual < 0) | (residual > 0); }

  /// The float on the other side of the exact number.
  Value neighbour() const {
    const Value bits = signed_bits(nearest);
    return reinterpret(select((residual < 0) == (bits < 0), bits + 1, bits - 1), nearest.type());
  }

  Value rounded(Rounding rounding) const {
    const Value other = neighbour();
    switch (rounding) {
      case Rounding::up:
        return select(residual > 0, other, nearest);
      case Rounding::down:
        return select(residual < 0, other, nearest);
      case Rounding::toward_zero:
        return select(is_inexact() & (abs(other) < abs(nearest)), other, nearest);
      case Rounding::nearest_away: {
        const Value is_tie = residual * 2 == convert(other, float64) - convert(nearest, float64);
        return select(is_tie & (abs(other) > abs(nearest)), other, nearest);
      }
      default:
        return nearest;
    }
  }

  /// Its last bit records that it is inexact, so that a later, coarser rounding is the only one.
  Value rounded_to_odd() const {
    return select(is_inexact() & ((unsigned_bits(nearest) & 1) == 0), neighbour(), nearest);
  }
};

/// Whether the float `type` holds every value of `x`.
bool holds_exactly(DType type, Value x) {
  return x.is_float() ? x.bit_width() <= traits(type).bits : x.bit_width() < traits(type).bits;
}

Approximation approximate(Value x, DType type) {
  if (type == float32) {
    const Value wide =
        holds_exactly(float64, x) ? convert(x, float64) : approximate(x, float64).rounded_to_odd();
    const Value nearest = convert(wide, float32);
    return {nearest, wide - convert(nearest, float64)};
  }
  const Value low = convert(convert(x, uint32), float64);
  const Value high = convert(x >> 32, float64) * 0x1p32;
  const Value nearest = high + low;
  return {nearest, low - (nearest - high)};
}

Value to_wide_float(Value x, DType type, Rounding rounding, bool saturate) {
  const bool is_plain = holds_exactly(type, x) || rounding == Rounding::nearest_even;
  const Value result = is_plain ? convert(x, type) : approximate(x, type).rounded(rounding);
  if (!saturate) return result;
  const Value most = ir::constant_bits(type, traits(type).format.max_finite());
  return clip(result, -most, most);
}

/// For 4 or 8 bits. They are added to those of a float whose last place is 1, which is quicker than
/// converting.
Value small_integer_as_float(const Element& x) {
  if (ir::has_native(ir::Primitive::from_small_integer)) {
    return {ir::Builder::current().add({ir::Primitive::from_small_integer,
                                        float32,
                                        {x.bits.id(), ir::no_id, ir::no_id},
                                        static_cast<std::uint64_t>(x.dtype)}),
            float32};
  }
  if (bit_width(x.dtype) == 8) return convert(x.value, float32);
  const Value high = convert(x.bits, uint32) << 28, origin = constant(float32, 0x1.8p23);
  const Value whole = traits(x.dtype).is_signed ? signed_bits(high) >> 28 : signed_bits(high >> 28);
  return reinterpret(whole + signed_bits(origin), float32) - origin;
}

Element trace_astype(std::span<const Element> operands, Attributes attributes) {
  const auto rounding = static_cast<Rounding>(attributes.options >> 2);
  return cast(operands[0], attributes.result,
              {.rounding = (attributes.options & 2) != 0 ? std::optional(rounding) : std::nullopt,
               .saturate = (attributes.options & 1) != 0});
}

Element trace_complex(std::span<const Element> operands, Attributes attributes) {
  return {attributes.result, operands[0].value, operands[1].value};
}

/// Unequal floats are further apart than any residual.
Element trace_difference(std::span<const Element> operands, Attributes /*attributes*/) {
  const Approximation integer = approximate(operands[0].value, float64);
  return {.dtype = float64, .value = (integer.nearest - operands[1].value) + integer.residual};
}

Element trace_rounding_bound(std::span<const Element> operands, Attributes attributes) {
  const Element limit = encode(operands[0]);
  const bool is_least = attributes.options == rounding_bound_least;
  const Value x = is_least ? -limit.value : limit.value;
  const auto value_of = [&](Value bits) { return decode(limit.dtype, bits).value; };

  // The bound lies halfway between the magnitude `below` and the next, and a tie goes to the even.
  const Value magnitude = limit.bits & (traits(limit.dtype).format.sign_bit() - 1);
  const Value below = select(x < 0, magnitude - 1, magnitude), odd = below | 1;
  const Value halfway = value_of(below) + (value_of(odd) - value_of(odd - 1)) * 0.5;
  const Value last = unsigned_bits(halfway) - convert(below & 1, uint32);
  const Value bound = select(x < 0, -reinterpret(last + 1, float32), reinterpret(last, float32));
  const Value result = select(x < std::numeric_limits<double>::infinity(), bound, x);
  return {float32, is_least ? -result : result};
}

Element trace_bitcast(std::span<const Element> operands, Attributes attributes) {
  const DType dtype = attributes.result;
  Element source = encode(operands[0]);
  if (is_complex(source.dtype) && !is_complex(dtype)) {
    source.bits = convert(source.bits, uint64) | convert(source.imag_bits, uint64) << 32;
  } else if (is_complex(dtype) && !is_complex(source.dtype)) {
    source.imag_bits = convert(source.bits >> 32, uint32);
    source.bits = convert(source.bits, uint32);
  }
  const Element result = decode(dtype, source.bits, source.imag_bits);
  if (attributes.options == bitcast_keeps_bits) return result;
  return {.dtype = dtype, .value = result.value, .imag = result.imag};
}

}  // namespace

Element cast(const Element& x, DType dtype, CastOptions options) {
  const DTypeTraits& target = traits(dtype);
  if (target.kind == Kind::boolean) {
    const Value is_set = convert(x.value, bool_);
    return {.dtype = dtype, .value = x.imag.exists() ? is_set | (x.imag != 0) : is_set};
  }
  if (target.kind == Kind::integer) {
    const Rounding rounding = options.rounding.value_or(Rounding::toward_zero);
    const Element result{.dtype = dtype,
                         .value = x.value.is_float()
                                      ? float_to_integer(x.value, dtype, rounding)
                                      : integer_to_integer(x.value, dtype, options.saturate)};
    return target.bits == 4 ? decode(dtype, encode(result).bits) : result;
  }
  const bool is_packed =
      kind_of(x.dtype) == Kind::integer && bit_width(x.dtype) <= 8 && x.bits.exists();
  if (is_packed && bit_width(x.dtype) == 4 && dtype == float32)
    return {.dtype = dtype, .value = small_integer_as_float(x)};
  const Rounding rounding = options.rounding.value_or(Rounding::nearest_even);
  if (target.bits < 32) {
    const Value single = is_packed ? small_integer_as_float(x)
                         : holds_exactly(float32, x.value)
                             ? convert(x.value, float32)
                             : approximate(x.value, float32).rounded_to_odd();
    const Value bits = encode_narrow_float(single, dtype, rounding, options.saturate);
    const bool is_exact = target.bits == 16 && x.value.bit_width() <= 8;
    return is_exact ? Element{dtype, single, {}, bits} : decode(dtype, bits);
  }
  const DType part = real_dtype(dtype);
  Element result{.dtype = dtype, .value = to_wide_float(x.value, part, rounding, options.saturate)};
  if (is_complex(dtype)) {
    result.imag = x.imag.exists() ? to_wide_float(x.imag, part, rounding, options.saturate)
                                  : ir::constant(part, 0);
  }
  return result;
}

std::uint32_t astype_options(CastOptions options) {
  const std::uint32_t rounding =
      options.rounding ? static_cast<std::uint32_t>(*options.rounding) << 2 | 2 : 0;
  return rounding | (options.saturate ? 1 : 0);
}

constinit const Definition astype_definition{"astype", 2, trace_astype};
constinit const Definition difference_definition{"difference", 8, trace_difference};
constinit const Definition rounding_bound_definition{"rounding_bound", 1, trace_rounding_bound};
constinit const Definition complex_definition{"complex", 0, trace_complex};
constinit const Definition bitcast_definition{"bitcast", 1, trace_bitcast};

}  // namespace fusewise::ops
