#include "ops/indexing.hpp"

#include "ir/builder.hpp"
#include "ops/definitions.hpp"
#include "ops/encoding.hpp"

namespace fusewise::ops {
namespace {

using Write = ir::Scatter::Kind;

/// Its two parts are separate so that back ends can see when a vector shares the first.
struct Address {
  Value slice;
  Value offset;
  /// Where to read. Without it, that is wherever the slice is not null.
  Value mask;

  explicit Address(std::span<const Element> operands)
      : slice(operands[0].value), offset(unsigned_bits(operands[1].value)) {}
  Address(Value start, Value distance, Value is_read = {})
      : slice(start), offset(distance), mask(is_read) {}

  Address of_imag(DType dtype) const {
    return {slice, offset + traits(real_dtype(dtype)).bits / 8, mask};
  }
  /// Of a 4-bit element, in halves of bytes.
  Value whole() const { return select(mask.exists() ? !mask : slice == 0, 0, slice + offset); }
};

Address in_bytes(Value address) { return {address, constant(uint64, 0)}; }

Value fetch(DType type, Address from) {
  return {ir::Builder::current().add(
              {ir::Primitive::fetch, type, {from.slice.id(), from.offset.id(), from.mask.id()}}),
          type};
}

void scatter(Write kind, Address to, Value bits) {
  ir::Builder::current().scatter({kind, to.slice.id(), to.offset.id(), bits.id()});
}

Value fetch_nibble(Value address) {
  return fetch(uint8, in_bytes(address >> 1)) >> (convert(address & 1, uint8) << 2) & 15;
}

Element trace_address(std::span<const Element> operands, Attributes /*attributes*/) {
  const auto word = [&](std::size_t i) { return unsigned_bits(operands[i].value); };
  const Value index = word(0), base = word(1), extent = word(2), stride = word(3);
  const Value wrapped = select(signed_bits(index) < 0, index + extent, index);
  return {uint64, select(wrapped < extent, base + wrapped * stride, 0)};
}

/// The bits of an element, or of one part of a complex one.
Value fetch_part(DType dtype, Address from, bool is_imag) {
  if (traits(dtype).bits == 4) return fetch_nibble(from.whole());
  return fetch(bits_dtype(dtype), is_imag ? from.of_imag(dtype) : from);
}

Element fetch_element(DType dtype, Address from) {
  const Value real = fetch_part(dtype, from, false);
  return decode(dtype, real, is_complex(dtype) ? fetch_part(dtype, from, true) : Value());
}

Element trace_fetch(std::span<const Element> operands, Attributes attributes) {
  return fetch_element(attributes.result, Address(operands));
}

Element trace_fetch_where(std::span<const Element> operands, Attributes attributes) {
  Address address(operands);
  address.mask = operands.size() > 2 ? operands[2].value : constant(bool_, true);
  return fetch_element(attributes.result, address);
}

Element trace_fetch_instead(std::span<const Element> operands, Attributes attributes) {
  const DType dtype = attributes.result;
  Address address(operands);
  address.mask = operands[2].value;
  const auto part = [&](Value usual, bool is_imag) {
    return rarely(
        address.mask, [&] { return fetch_part(dtype, address, is_imag); }, usual,
        ir::Rarity::depends_on_data);
  };
  const Value real = part(operands[3].bits, false);
  return decode(dtype, real, is_complex(dtype) ? part(operands[3].imag_bits, true) : Value());
}

Value fold(Value coordinate, Value extent, PadMode mode, bool repeats) {
  if (mode == PadMode::edge) return clip(coordinate, 0, extent - 1);
  if (mode == PadMode::reflect) {
    const Value period = 2 * (extent - 1);
    const Value phase = repeats ? abs(coordinate) % period : abs(coordinate);
    return minimum(phase, period - phase);
  }
  const Value phase = repeats ? coordinate % extent : coordinate;
  return select(phase < 0, phase + extent, select(phase < extent, phase, phase - extent));
}

Element trace_fold(std::span<const Element> operands, Attributes attributes) {
  const auto mode = static_cast<PadMode>(attributes.options >> 1);
  return {attributes.result,
          fold(operands[0].value, operands[1].value, mode, (attributes.options & 1) != 0)};
}

Element trace_put(std::span<const Element> operands, Attributes /*attributes*/) {
  const Address address(operands);
  const Element x = encode(operands[2]);
  if (traits(x.dtype).bits == 4) {
    // Another thread may be writing the other half of the byte.
    const Value nibble = address.whole(), change = convert(fetch_nibble(nibble) ^ x.bits, uint32);
    scatter(Write::bit_xor, in_bytes(nibble >> 3 << 2),
            change << (convert(nibble & 7, uint32) << 2));
    return x;
  }
  scatter(Write::store, address, x.bits);
  if (is_complex(x.dtype)) scatter(Write::store, address.of_imag(x.dtype), x.imag_bits);
  return x;
}

Element trace_claim(std::span<const Element> operands, Attributes /*attributes*/) {
  const Value position = convert(operands[2].value, uint32);
  scatter(Write::maximum, Address(operands), position);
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

Element trace_unless_zero(std::span<const Element> operands, Attributes attributes) {
  const Element &factor = operands[0], &product = operands[1];
  if (!is_complex(attributes.result))
    return {attributes.result, select(factor.value == 0, 0, product.value)};
  const Value is_zero = (factor.value == 0) & (factor.imag == 0);
  return {attributes.result, select(is_zero, 0, product.value), select(is_zero, 0, product.imag)};
}

}  // namespace

constinit const Definition address_definition{"address", 8, trace_address};
constinit const Definition fetch_definition{"fetch", 2, trace_fetch};
constinit const Definition fetch_where_definition{"fetch_where", 4, trace_fetch_where};
constinit const Definition fold_definition{"fold", 4, trace_fold};
constinit const Definition fetch_instead_definition{"fetch_instead", 2, trace_fetch_instead};
constinit const Definition put_definition{"put", 4, trace_put};
constinit const Definition claim_definition{"claim", 4, trace_claim};
constinit const Definition choose_definition{"choose", 1, trace_choose};
constinit const Definition unless_zero_definition{"unless_zero", 1, trace_unless_zero};

}  // namespace fusewise::ops
