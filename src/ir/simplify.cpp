#include "ir/simplify.hpp"

#include <optional>

#include "core/dtype_traits.hpp"

namespace fusewise::ir {
namespace {

/// Whether `wide` holds every value of `narrow`, as a number of the same kind.
bool widens(DType narrow, DType wide) {
  const DTypeTraits &from = traits(narrow), &to = traits(wide);
  return from.kind == to.kind && from.bits < to.bits && (to.is_signed || !from.is_signed);
}

Id simplify_conversion(Builder& builder, Instruction instruction) {
  const Instruction source = builder[instruction.inputs[0]];
  if (source.type == instruction.type) return instruction.inputs[0];
  if (source.primitive != instruction.primitive) return no_id;
  const bool is_lossless = instruction.primitive == Primitive::reinterpret ||
                           widens(builder[source.inputs[0]].type, source.type);
  if (!is_lossless) return no_id;
  instruction.inputs[0] = source.inputs[0];
  return builder.add(instruction);
}

Id simplify_select(const Builder& builder, const Instruction& instruction) {
  const auto [mask, if_true, if_false] = instruction.inputs;
  if (if_true == if_false) return if_true;
  if (builder[mask].primitive != Primitive::constant) return no_id;
  return builder[mask].immediate != 0 ? if_true : if_false;
}

std::optional<std::uint64_t> constant_of(const Builder& builder, Id id) {
  if (builder[id].primitive != Primitive::constant) return std::nullopt;
  return builder[id].immediate;
}

/// Takes apart `(x & mask) | low`, the index of an element within its group, so that the elements
/// of a group share what depends on `x` alone.
Id simplify_bits(Builder& builder, const Instruction& instruction) {
  const auto [left, right, unused] = instruction.inputs;
  const std::optional<std::uint64_t> k = constant_of(builder, right);
  if (!k || traits(instruction.type).is_signed) return no_id;
  const Primitive primitive = instruction.primitive;
  const auto make = [&](Primitive other, Id a, Id b) {
    return builder.add({other, instruction.type, {a, b, no_id}});
  };
  if (*k == 0) return primitive == Primitive::bit_and ? right : left;

  const Instruction inner = builder[left];
  if (inner.primitive == Primitive::constant) {
    const std::uint64_t x = inner.immediate;
    const std::uint64_t bits = primitive == Primitive::bit_and  ? x & *k
                               : primitive == Primitive::bit_or ? x | *k
                                                                : x >> (*k & 63);
    return builder.add({.primitive = Primitive::constant, .type = inner.type, .immediate = bits});
  }
  const bool distributes = inner.primitive == Primitive::bit_or && primitive != Primitive::bit_or;
  const bool merges = inner.primitive == Primitive::bit_and && primitive == Primitive::bit_and;
  if (!(distributes || merges) || !constant_of(builder, inner.inputs[1])) return no_id;
  const Id folded = make(primitive, inner.inputs[1], right);
  return merges ? make(primitive, inner.inputs[0], folded)
                : make(Primitive::bit_or, make(primitive, inner.inputs[0], right), folded);
}

Id simplify_equality(Builder& builder, const Instruction& instruction) {
  const auto a = constant_of(builder, instruction.inputs[0]);
  const auto b = constant_of(builder, instruction.inputs[1]);
  if (!a || !b || traits(builder[instruction.inputs[0]].type).kind == Kind::floating) return no_id;
  const bool holds = (a == b) == (instruction.primitive == Primitive::equal);
  return builder.add(
      {.primitive = Primitive::constant, .type = bool_, .immediate = holds ? 1U : 0U});
}

}  // namespace

Id simplify(Builder& builder, const Instruction& instruction) {
  switch (instruction.primitive) {
    case Primitive::convert:
    case Primitive::reinterpret:
      return simplify_conversion(builder, instruction);
    case Primitive::bit_and:
    case Primitive::bit_or:
    case Primitive::shift_right:
      return simplify_bits(builder, instruction);
    case Primitive::equal:
    case Primitive::not_equal:
      return simplify_equality(builder, instruction);
    case Primitive::select:
      return simplify_select(builder, instruction);
    case Primitive::floor:
    case Primitive::ceil:
    case Primitive::trunc:
    case Primitive::round: {
      const Primitive source = builder[instruction.inputs[0]].primitive;
      const bool is_whole = source >= Primitive::floor && source <= Primitive::round;
      return is_whole ? instruction.inputs[0] : no_id;
    }
    default:
      return no_id;
  }
}

}  // namespace fusewise::ir
