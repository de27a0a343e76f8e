#include "ops/indexing.hpp"

#include "ir/builder.hpp"
#include "ops/encoding.hpp"

namespace fusewise::ops {
namespace {

using Write = ir::Scatter::Kind;

Value fetch(DType type, Value address) { return emit_as(type, ir::Primitive::fetch, address); }

void scatter(Write kind, Value address, Value bits) {
  ir::Builder::current().scatter({kind, address.id(), bits.id()});
}

Value imag_address(DType dtype, Value address) {
  return select(address == 0, 0, address + traits(real_dtype(dtype)).bits / 8);
}

Value fetch_nibble(Value address) {
  return fetch(uint8, address >> 1) >> (convert(address & 1, uint8) << 2) & 15;
}

Element trace_address(std::span<const Element> operands, Attributes /*attributes*/) {
  const auto word = [&](std::size_t i) { return unsigned_bits(operands[i].value); };
  const Value index = word(0), line = word(1);
  const Value base = word(2), span = word(3), extent = word(4), stride = word(5);
  const Value wrapped = select(signed_bits(index) < 0, index + extent, index);
  const Value offset = line + wrapped * stride;
  // In lanes past the loop's end, `line` may be anything.
  return {uint64, select((wrapped < extent) & (offset < span), base + offset, 0)};
}

Element trace_fetch(std::span<const Element> operands, Attributes attributes) {
  const DType dtype = attributes.result, type = bits_dtype(dtype);
  const Value address = operands[0].value;
  if (traits(dtype).bits == 4) return decode(dtype, fetch_nibble(address));
  const Value real = fetch(type, address);
  return decode(dtype, real,
                is_complex(dtype) ? fetch(type, imag_address(dtype, address)) : Value());
}

Element trace_put(std::span<const Element> operands, Attributes /*attributes*/) {
  const Value address = select(operands[2].value == 0, 0, operands[0].value);
  const Element x = encode(operands[1]);
  if (traits(x.dtype).bits == 4) {
    // Another thread may be writing the other half of the byte.
    const Value change = convert(fetch_nibble(address) ^ x.bits, uint32);
    scatter(Write::bit_xor, address >> 3 << 2, change << (convert(address & 7, uint32) << 2));
    return x;
  }
  scatter(Write::store, address, x.bits);
  if (is_complex(x.dtype)) scatter(Write::store, imag_address(x.dtype, address), x.imag_bits);
  return x;
}

Element trace_claim(std::span<const Element> operands, Attributes /*attributes*/) {
  const Value position = convert(operands[1].value, uint32);
  scatter(Write::maximum, select(position == 0, 0, operands[0].value), position);
  return {uint32, position};
}

Element trace_choose(std::span<const Element> operands, Attributes attributes) {
  const auto either = [&](Value a, Value b) {
    return a.exists() ? select(operands[0].value, a, b) : a;
  };
  if (attributes.options != choose_keeps_bits) {
    const Element &a = operands[1], &b = operands[2];
    return {attributes.result, either(a.value, b.value), either(a.imag, b.imag)};
  }
  const Element a = encode(operands[1]), b = encode(operands[2]);
  const Value real = either(a.bits, b.bits);
  return decode(attributes.result, real, either(a.imag_bits, b.imag_bits));
}

}  // namespace

constinit const Definition address_definition{"address", 8, trace_address};
constinit const Definition fetch_definition{"fetch", 2, trace_fetch};
constinit const Definition put_definition{"put", 4, trace_put};
constinit const Definition claim_definition{"claim", 4, trace_claim};
constinit const Definition choose_definition{"choose", 1, trace_choose};

}  // namespace fusewise::ops
