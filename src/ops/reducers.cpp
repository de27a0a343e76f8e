#include "ops/reducers.hpp"

#include "ops/definitions.hpp"
#include "ops/encoding.hpp"
#include "ops/exp_parts.hpp"

namespace fusewise::ops {
namespace {

Complex choose(Value mask, Complex a, Complex b) {
  return {select(mask, a.real, b.real), select(mask, a.imag, b.imag)};
}

/// Multiplying by 1 + 0i would change the sign of a zero, and make NaN of an infinity.
Complex complex_product(Complex a, Complex b) {
  const auto is_one = [](Complex z) { return (z.real == 1) & (unsigned_bits(z.imag) == 0); };
  const Complex product{a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
  return choose(is_one(a), b, choose(is_one(b), a, product));
}

Complex combine(Reducer reducer, Complex a, Complex b) {
  if (reducer == Reducer::sum) return {a.real + b.real, a.imag + b.imag};
  return complex_product(a, b);
}

Value combine(Reducer reducer, Value a, Value b) {
  if (reducer == Reducer::sum) return a + b;
  if (reducer == Reducer::prod) return a * b;
  if (reducer == Reducer::logaddexp) return logaddexp(a, b);
  if (a.type() == bool_) return reducer == Reducer::min ? a & b : a | b;
  return reducer == Reducer::min ? minimum(a, b) : maximum(a, b);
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

Element trace_key(std::span<const Element> operands, Attributes attributes) {
  const Value key = order_key(operands[0].value, attributes.options == least_first);
  return {uint64, convert(key, uint64)};
}

Element trace_rank(std::span<const Element> operands, Attributes attributes) {
  const Value key = trace_key(operands, attributes).value;
  const Value earliness = ~unsigned_bits(operands[1].value);
  return {uint64, key << 32 | convert(convert(earliness, uint32), uint64)};
}

Element trace_position(std::span<const Element> operands, Attributes /*attributes*/) {
  return {int64, signed_bits(~operands[0].value & integer_max(uint32))};
}

constexpr int reducer_bits = 8;

Element trace_combine(std::span<const Element> operands, Attributes attributes) {
  const auto reducer = static_cast<Reducer>(attributes.options % (1U << reducer_bits));
  const Element both = combine(reducer, operands, attributes.options >> reducer_bits);
  return {attributes.result, both.value, both.imag};
}

Element trace_truncate(std::span<const Element> operands, Attributes attributes) {
  const Element& x = operands[2];
  const std::array bits = identity_bits(static_cast<Reducer>(attributes.options), x.dtype, 0);
  const auto part = [&](std::size_t i) { return ir::constant_bits(bits_dtype(x.dtype), bits[i]); };
  const Element identity = decode(x.dtype, part(0), is_complex(x.dtype) ? part(1) : Value());
  const Value is_inside = operands[0].value < operands[1].value;
  return {x.dtype, select(is_inside, x.value, identity.value),
          is_complex(x.dtype) ? select(is_inside, x.imag, identity.imag) : Value()};
}

}  // namespace

std::string_view to_string(Reducer reducer) {
  constexpr std::array<std::string_view, 9> names{"sum",       "prod",      "min",
                                                  "max",       "argmax",    "sum_of_powers",
                                                  "logaddexp", "first_min", "first_max"};
  return names[static_cast<std::size_t>(reducer)];
}

Element combine(Reducer reducer, std::span<const Element> tuples, std::size_t result) {
  const Element &a = tuples[result], &b = tuples[tuples.size() / 2 + result];
  if (reducer == Reducer::argmax) {
    const Value first = tuples[0].value, second = tuples[2].value;
    const Value first_wins =
        (first > second) | ((first == second) & (tuples[1].value < tuples[3].value));
    return {a.dtype, select(first_wins, a.value, b.value)};
  }
  if (reducer == Reducer::sum_of_powers) {
    const ExpParts sum =
        ExpParts{tuples[0].value, tuples[1].value} + ExpParts{tuples[2].value, tuples[3].value};
    return {a.dtype, result == 0 ? sum.exponent : sum.fraction};
  }
  if (reducer == Reducer::first_min || reducer == Reducer::first_max) {
    const Value first = tuples[0].value, second = tuples[2].value;
    Value first_wins = reducer == Reducer::first_min ? first <= second : second <= first;
    if (first.is_float()) first_wins = first_wins | (first != first);
    return {a.dtype, select(first_wins, a.value, b.value)};
  }
  if (!is_complex(a.dtype)) return {a.dtype, combine(reducer, a.value, b.value)};
  const Complex z = combine(reducer, Complex{a.value, a.imag}, Complex{b.value, b.imag});
  return {a.dtype, z.real, z.imag};
}

std::uint32_t combine_options(Reducer reducer, std::size_t result) {
  return static_cast<std::uint32_t>(reducer) | result << reducer_bits;
}

std::array<std::uint64_t, 2> identity_bits(Reducer reducer, DType dtype, std::size_t result) {
  const DTypeTraits& type = traits(dtype);
  if (reducer == Reducer::first_min) reducer = Reducer::min;
  if (reducer == Reducer::sum_of_powers)
    return {result == 0 ? type.format.sign_bit() | type.format.max_finite() : 0};
  if (reducer == Reducer::first_max) reducer = Reducer::max;
  if (reducer == Reducer::argmax) return {dtype == int64 ? integer_max(int64) : 0};
  if (type.kind < Kind::floating) {
    const std::uint64_t least = type.is_signed ? integer_max(dtype) + 1 : 0;
    const std::uint64_t greatest = dtype == bool_ ? 1 : integer_max(dtype);
    return {std::array<std::uint64_t, 4>{0, 1, greatest, least}[static_cast<std::size_t>(reducer)]};
  }
  const FloatFormat& format = type.format;
  switch (reducer) {
    case Reducer::sum:  // Adding +0 would change a -0.
      return {format.sign_bit(), format.sign_bit()};
    case Reducer::prod:
      return {static_cast<std::uint64_t>(format.bias()) << format.fraction_bits};
    case Reducer::min:
      return {format.overflow()};
    default:
      return {format.sign_bit() | format.overflow()};
  }
}

bool is_ordered(Reducer reducer, DType dtype) {
  return reducer <= Reducer::prod && traits(dtype).kind >= Kind::floating;
}

constinit const Definition combine_definition{"combine", 1, trace_combine};
constinit const Definition truncate_definition{"truncate", 2, trace_truncate};
constinit const Definition key_definition{"key", 4, trace_key};
constinit const Definition rank_definition{"rank", 6, trace_rank};
constinit const Definition position_definition{"position", 1, trace_position};

}  // namespace fusewise::ops
