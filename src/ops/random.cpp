#include "ops/random.hpp"

#include <bit>
#include <cmath>

#include "ops/box_muller.hpp"
#include "ops/philox.hpp"

namespace fusewise::ops {
namespace {

/// One element's share of its block. Where the planner traces a block's elements together, the
/// block is computed once and the choices below are constants.
class Draw {
 public:
  Draw(std::span<const Element> operands, Attributes attributes) {
    const Value index = unsigned_bits(operands[0].value);
    const auto part = static_cast<RandomPart>(attributes.options);
    const auto count = static_cast<unsigned>(elements_per_block(attributes.result, part));
    const RandomBlock words =
        philox(index >> std::countr_zero(count), operands[1].value, operands[2].value);

    const bool is_whole = part == RandomPart::whole;
    is_second_ = is_whole ? (index & 1) != 0 : ir::constant(bool_, part == RandomPart::imag);
    if (traits(attributes.result).bits == 64) {
      pair = {joined(words[0], words[1]), joined(words[2], words[3])};
    } else {
      const Value is_upper_pair = (index & (is_whole ? 2 : 1)) != 0;
      pair = {select(is_upper_pair, words[2], words[0]), select(is_upper_pair, words[3], words[1])};
    }
  }

  /// This element's one of two values made from `pair`.
  Value own(const std::array<Value, 2>& both) const { return select(is_second_, both[1], both[0]); }

  /// Its own word and its neighbour's, as wide as the result.
  std::array<Value, 2> pair;

 private:
  static Value joined(Value low, Value high) {
    return convert(low, uint64) | convert(high, uint64) << 32;
  }

  Value is_second_;
};

Element trace_word(std::span<const Element> operands, Attributes attributes) {
  const Draw draw(operands, attributes);
  return {.dtype = attributes.result, .value = draw.own(draw.pair)};
}

Element trace_uniform(std::span<const Element> operands, Attributes attributes) {
  const DType type = attributes.result;
  const int digits = traits(type).format.fraction_bits + 1;
  const Value leading = trace_word(operands, attributes).value >> (traits(type).bits - digits);
  return {.dtype = type, .value = convert(signed_bits(leading), type) * std::ldexp(2.0, -digits)};
}

Element trace_normal(std::span<const Element> operands, Attributes attributes) {
  const Draw draw(operands, attributes);
  return {.dtype = attributes.result, .value = draw.own(box_muller(draw.pair[0], draw.pair[1]))};
}

/// floor(block · (greatest + 1) / 2^128), by long multiplication that keeps only the carry.
Element trace_integer(std::span<const Element> operands, Attributes attributes) {
  const Value greatest = convert(operands[3].value, uint64);
  const auto low_half = [](Value x) { return convert(convert(x, uint32), uint64); };
  Value carry = ir::constant(uint64, 0);
  for (const Value& narrow_word :
       philox(unsigned_bits(operands[0].value), operands[1].value, operands[2].value)) {
    const Value word = convert(narrow_word, uint64);
    const Value from_low = (word * low_half(greatest) + word + low_half(carry)) >> 32;
    carry =
        attributes.result == uint32 ? from_low : word * (greatest >> 32) + (carry >> 32) + from_low;
  }
  return {.dtype = attributes.result, .value = convert(carry, attributes.result)};
}

Element trace_complex(std::span<const Element> parts, Attributes attributes) {
  return {.dtype = attributes.result, .value = parts[0].value, .imag = parts[1].value};
}

}  // namespace

constinit const Definition random_word_definition{"random_word", 12, trace_word};
constinit const Definition random_uniform_definition{"random_uniform", 16, trace_uniform};
constinit const Definition random_normal_definition{"random_normal", 32, trace_normal};
constinit const Definition random_integer_definition{"random_integer", 64, trace_integer};
constinit const Definition complex_from_parts_definition{"complex", 0, trace_complex};

}  // namespace fusewise::ops
