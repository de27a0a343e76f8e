#include "cpu/attend/splicing.hpp"

#include "cpu/contract/quantised_weights.hpp"

namespace fusewise::host {
namespace {

using ir::no_id;
using ir::Primitive;

/// Appends the instructions of a program that has one store, and returns the value of that.
ir::Id append_all(ir::Program& program, const ir::Program& other) {
  const auto first = static_cast<ir::Id>(program.instructions.size());
  for (ir::Instruction instruction : other.instructions) {
    for (ir::Id& input : instruction.inputs) {
      if (input != no_id) input += first;
    }
    append(program, instruction);
  }
  return first + other.stores.front().value;
}

}  // namespace

ir::Id append(ir::Program& program, const ir::Instruction& instruction) {
  program.instructions.push_back(instruction);
  return static_cast<ir::Id>(program.instructions.size() - 1);
}

ir::Program with_short_dequantising(ir::Program program, DType dtype) {
  const std::optional<ShortPrologue> shorter = shorten_dequantising(program, dtype, dtype);
  if (!shorter) return program;
  // Only a bfloat16 takes long to encode.
  if (!shorter->shortcut || dtype != bfloat16) return shorter->prologue;
  ir::Program usual = shorter->shortcut->prologue;
  const ir::Id is_unsafe = append_all(usual, shorter->shortcut->guard);
  const ir::Id block = append(usual, {Primitive::begin_rare, bool_, {is_unsafe, no_id, no_id}});
  const ir::Id rare = append_all(usual, shorter->prologue);
  ir::Id& stored = usual.stores.front().value;
  stored = append(usual, {Primitive::end_rare, uint16, {block, rare, stored}});
  return usual;
}

ir::Program with_reports_masked(ir::Program program, std::size_t port) {
  if (program.reports.empty()) return program;
  const ir::Id byte =
      append(program, {.primitive = Primitive::load, .type = uint8, .immediate = port});
  const ir::Id shows = append(
      program, {Primitive::not_equal, bool_, {byte, append(program, {.type = uint8}), no_id}});
  for (ir::Report& report : program.reports)
    report.condition =
        append(program, {Primitive::bit_and, bool_, {report.condition, shows, no_id}});
  return program;
}

}  // namespace fusewise::host
