#include "ir/simplify.hpp"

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

}  // namespace

Id simplify(Builder& builder, const Instruction& instruction) {
  switch (instruction.primitive) {
    case Primitive::convert:
    case Primitive::reinterpret:
      return simplify_conversion(builder, instruction);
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
