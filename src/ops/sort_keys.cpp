#include "ops/sort_keys.hpp"

namespace fusewise::ops {
namespace {

bool has_sign_and_magnitude(DType dtype) {
  return traits(dtype).kind == Kind::floating && traits(dtype).is_signed;
}

std::uint64_t top_bit(DType dtype) { return 1ULL << (traits(dtype).bits - 1); }

std::uint64_t nans_of_each_sign(DType dtype) {
  const FloatFormat& format = traits(dtype).format;
  return format.has_infinity ? format.canonical_nan() - format.overflow() : 1;
}

Order order_of(Attributes attributes) {
  return {static_cast<DType>(attributes.options >> 1), (attributes.options & 1) != 0};
}

/// Of the same width as `x`: all ones if its top bit is set, and otherwise only that bit.
Value sign_mask(Value x, DType dtype) {
  return unsigned_bits(signed_bits(x) >> (x.bit_width() - 1)) | top_bit(dtype);
}

Element trace_to_key(std::span<const Element> operands, Attributes attributes) {
  const auto [dtype, is_descending] = order_of(attributes);
  Value key = operands[0].value;
  if (has_sign_and_magnitude(dtype)) {
    // The negative NaNs would be lowest. The subtraction wraps them round to the top.
    key = (key ^ sign_mask(key, dtype)) - nans_of_each_sign(dtype);
  } else if (traits(dtype).is_signed) {
    key = key ^ top_bit(dtype);
  }
  return {attributes.result, is_descending ? ~key : key};
}

Element trace_from_key(std::span<const Element> operands, Attributes attributes) {
  const auto [dtype, is_descending] = order_of(attributes);
  Value bits = is_descending ? ~operands[0].value : operands[0].value;
  if (has_sign_and_magnitude(dtype)) {
    bits = bits + nans_of_each_sign(dtype);
    bits = bits ^ sign_mask(~bits, dtype);
  } else if (traits(dtype).is_signed) {
    bits = bits ^ top_bit(dtype);
  }
  return {attributes.result, bits};
}

}  // namespace

std::optional<std::array<Ties, 2>> Order::ties() const {
  if (!has_sign_and_magnitude(dtype)) return std::nullopt;
  const std::uint64_t top = top_bit(dtype), nans = nans_of_each_sign(dtype);
  if (is_descending) return {{{{0, 2 * nans}, {top + nans - 1, 2}}}};
  return {{{{top - nans - 1, 2}, {2 * (top - nans), 2 * nans}}}};
}

constinit const Definition to_sort_key_definition{"to_sort_key", 3, trace_to_key};
constinit const Definition from_sort_key_definition{"from_sort_key", 3, trace_from_key};

}  // namespace fusewise::ops
