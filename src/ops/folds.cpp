#include "ops/folds.hpp"

#include "ops/definitions.hpp"

namespace fusewise::ops {
namespace {

/// A wide rank is two numbers of this many bits. Read as float64 neither is NaN, so a temporary
/// keeps them as they are.
constexpr int half_rank_bits = 62;
constexpr int position_bits = 2 * half_rank_bits - 64;
constexpr std::uint64_t position_mask = (1ULL << position_bits) - 1;

Complex choose(Value mask, Complex a, Complex b) {
  return {select(mask, a.real, b.real), select(mask, a.imag, b.imag)};
}

/// Multiplying by 1 + 0i would change the sign of a zero, and make NaN of an infinity.
Complex complex_product(Complex a, Complex b) {
  const auto is_one = [](Complex z) { return (z.real == 1) & (unsigned_bits(z.imag) == 0); };
  const Complex product{a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
  return choose(is_one(a), b, choose(is_one(b), a, product));
}

Complex higher_rank(Complex a, Complex b) {
  const Value first = signed_bits(a.real), second = signed_bits(b.real);
  return choose(select(first == second, signed_bits(a.imag), first) >
                    select(first == second, signed_bits(b.imag), second),
                a, b);
}

Complex combine(Fold fold, Complex a, Complex b) {
  if (fold == Fold::sum) return {a.real + b.real, a.imag + b.imag};
  return fold == Fold::prod ? complex_product(a, b) : higher_rank(a, b);
}

Value combine(Fold fold, Value a, Value b) {
  if (fold == Fold::sum) return a + b;
  if (fold == Fold::prod) return a * b;
  if (a.type() == bool_) return fold == Fold::min ? a & b : a | b;
  return fold == Fold::min ? minimum(a, b) : maximum(a, b);
}

/// An unsigned integer of 32 or 64 bits that orders as `x` does, or in reverse. NaN is highest.
Value order_key(Value x, bool is_reversed) {
  const int width = std::max(x.bit_width(), 32);
  const std::uint64_t top = 1ULL << (width - 1);
  Value key;
  if (x.is_float()) {
    const Value bits = signed_bits(x + 0);  // The two zeros are equal.
    key = unsigned_bits(bits ^ (bits >> (width - 1) | top));
  } else {
    key = unsigned_bits(convert(x, integer_dtype(width, x.is_signed())));
    if (x.is_signed()) key = key ^ top;
  }
  if (is_reversed) key = ~key;
  return x.is_float() ? select(x != x, -1, key) : key;
}

Element trace_rank(std::span<const Element> operands, Attributes attributes) {
  const Value key =
      convert(order_key(operands[0].value, attributes.options == rank_least_first), uint64);
  const Value earliness = ~unsigned_bits(operands[1].value);
  if (attributes.result == uint64) {
    return {.dtype = uint64, .value = key << 32 | convert(convert(earliness, uint32), uint64)};
  }
  const Value low = (key & 3) << position_bits | (earliness & position_mask);
  return {complex128, reinterpret(key >> 2, float64), reinterpret(low, float64)};
}

Element trace_position(std::span<const Element> operands, Attributes /*attributes*/) {
  const Element& rank = operands[0];
  const Value position = rank.dtype == uint64 ? ~rank.value & integer_max(uint32)
                                              : ~unsigned_bits(rank.imag) & position_mask;
  return {.dtype = int64, .value = signed_bits(position)};
}

Element trace_combine(std::span<const Element> operands, Attributes attributes) {
  const Element both = combine(static_cast<Fold>(attributes.options), operands[0], operands[1]);
  return {attributes.result, both.value, both.imag};
}

}  // namespace

std::string_view to_string(Fold fold) {
  constexpr std::array<std::string_view, 4> names{"sum", "prod", "min", "max"};
  return names[static_cast<std::size_t>(fold)];
}

Element combine(Fold fold, const Element& a, const Element& b) {
  if (!is_complex(a.dtype)) return {a.dtype, combine(fold, a.value, b.value)};
  const Complex z = combine(fold, Complex{a.value, a.imag}, Complex{b.value, b.imag});
  return {a.dtype, z.real, z.imag};
}

std::array<std::uint64_t, 2> identity_bits(Fold fold, DType dtype) {
  const DTypeTraits& type = traits(dtype);
  if (type.kind < Kind::floating) {
    const std::uint64_t least = type.is_signed ? integer_max(dtype) + 1 : 0;
    const std::uint64_t greatest = dtype == bool_ ? 1 : integer_max(dtype);
    return {std::array<std::uint64_t, 4>{0, 1, greatest, least}[static_cast<std::size_t>(fold)]};
  }
  const FloatFormat& format = type.format;
  switch (fold) {
    case Fold::sum:  // Adding +0 would change a -0.
      return {format.sign_bit(), format.sign_bit()};
    case Fold::prod:
      return {static_cast<std::uint64_t>(format.bias()) << format.fraction_bits};
    case Fold::min:
      return {format.overflow()};
    default:
      return {is_complex(dtype) ? 0 : format.sign_bit() | format.overflow()};
  }
}

bool is_ordered(Fold fold, DType dtype) {
  return fold <= Fold::prod && traits(dtype).kind >= Kind::floating;
}

constinit const Definition combine_definition{"combine", 1, trace_combine};
constinit const Definition rank_definition{"rank", 6, trace_rank};
constinit const Definition position_definition{"position", 1, trace_position};

}  // namespace fusewise::ops
