#include "cpu/codegen/widening.hpp"

#include "core/dtype_traits.hpp"

namespace fusewise::host {
namespace {

using ir::Id;
using ir::Instruction;
using ir::no_id;
using ir::Primitive;

bool is_narrow(DType type) { return traits(type).kind == Kind::integer && traits(type).bits < 32; }

/// Each narrow value becomes the int32 that equals it.
struct Widener {
  std::vector<Instruction>& instructions;

  Id append(const Instruction& instruction) const {
    instructions.push_back(instruction);
    return static_cast<Id>(instructions.size() - 1);
  }

  Id convert(Id x, DType type) const {
    return append({Primitive::convert, type, {x, no_id, no_id}});
  }

  Id with_constant(Primitive primitive, Id x, std::uint64_t bits) const {
    const Id constant = append({.type = int32, .immediate = bits});
    return append({primitive, int32, {x, constant, no_id}});
  }

  Id wrap(Id x, DType type) const {
    if (!traits(type).is_signed) return with_constant(Primitive::bit_and, x, integer_max(type));
    const int spare = 32 - traits(type).bits;
    return with_constant(Primitive::shift_right, with_constant(Primitive::shift_left, x, spare),
                         spare);
  }

  Id widen(Instruction instruction) const {
    const DType type = instruction.type;
    if (instruction.primitive == Primitive::from_float16)
      instruction.inputs[0] = convert(instruction.inputs[0], uint16);
    if (instruction.primitive == Primitive::from_e4m3)
      instruction.inputs[0] = convert(instruction.inputs[0], uint8);
    if (!is_narrow(type)) return append(instruction);
    switch (instruction.primitive) {
      case Primitive::constant: {
        const std::uint32_t sign = -integer_min(type),
                            bits = instruction.immediate & (integer_max(type) | sign);
        return append({.type = int32, .immediate = (bits ^ sign) - sign});
      }
      case Primitive::argument:
      case Primitive::lookup:
      case Primitive::to_float16:
        return convert(append(instruction), int32);
      default:
        instruction.type = int32;
        return wrap(append(instruction), type);
    }
  }
};

}  // namespace

ir::Program widen_integers(const ir::Program& program) {
  ir::Program wide{{}, program.tables, program.stores, {}, {}};
  std::vector<Id> renamed;
  for (Instruction instruction : program.instructions) {
    for (Id& input : instruction.inputs) {
      if (input != no_id) input = renamed[input];
    }
    renamed.push_back(Widener{wide.instructions}.widen(instruction));
  }
  for (ir::Store& store : wide.stores) store.value = renamed[store.value];
  return wide;
}

}  // namespace fusewise::host
