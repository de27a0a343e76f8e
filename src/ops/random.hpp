#pragma once

// Nodes that turn an index into a random value. Their operands are the int64 index, and the
// uint64 sequence and seed.

#include "ops/element.hpp"

namespace fusewise::ops {

/// The `Attributes::options` of these nodes. A complex element is two consecutive real ones.
enum class RandomPart : std::uint8_t { whole, real, imag };

/// How many elements one Philox block serves, if each part of them is a `type`.
constexpr int elements_per_block(DType type, RandomPart part) {
  return 128 / traits(type).bits / (part == RandomPart::whole ? 1 : 2);
}

/// A uint32.
extern const Definition random_word_definition;
/// A float32 or float64 in [0, 2), twice the usual so that half of any interval's width can scale
/// it.
extern const Definition random_uniform_definition;
/// A standard normal float32 or float64.
extern const Definition random_normal_definition;
/// From 0 up to and including a fourth operand, which is a uint32 or uint64. It takes a whole
/// block.
extern const Definition random_integer_definition;

/// A complex number from its two parts.
extern const Definition complex_from_parts_definition;

}  // namespace fusewise::ops
