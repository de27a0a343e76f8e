#include "cpu/codegen/uniform_values.hpp"

#include <algorithm>

#include "core/dtype_traits.hpp"
#include "ir/builder.hpp"

namespace fusewise::host {

using ir::Primitive;
using kernel::Role;

UniformValues::UniformValues(ir::Program whole, std::span<const kernel::Operand> operands,
                             std::span<const Access> accesses)
    : program(std::move(whole)) {
  std::vector<std::size_t> operand_of_port;
  for (std::size_t i = 0; i < operands.size(); ++i)
    operand_of_port.insert(operand_of_port.end(), operands[i].fields, i);

  const auto add_indexed_row = [&](ir::Id slice, ir::Id offset, Role role,
                                   bool is_masked = false) -> std::optional<std::size_t> {
    const std::optional<std::size_t> port = program.port_of(offset);
    if (!port || !is_uniform[slice]) return std::nullopt;
    const std::size_t i = operand_of_port[*port];
    const bool is_even =
        accesses[i] == Access::contiguous ||
        (is_masked && accesses[i] >= Access::reversed && accesses[i] <= Access::every_fourth);
    if (operands[i].indexed_bytes == 0 || !is_even) return std::nullopt;
    indexed_rows.push_back(
        {{.role = role, .bits = operands[i].moved_bits(), .strides = {}}, slice, i, is_masked});
    return operand_of_port.size() + indexed_rows.size() - 1;
  };

  int rare_depth = 0;
  for (ir::Instruction& instruction : program.instructions) {
    if (instruction.primitive == Primitive::begin_rare) ++rare_depth;
    const auto is_known = [&](ir::Id id) { return id == ir::no_id || is_uniform[id]; };
    const bool loads_columns =
        instruction.primitive == Primitive::load &&
        accesses[operand_of_port[instruction.immediate]] != Access::broadcast;
    is_uniform.push_back(rare_depth == 0 && !loads_columns &&
                         std::ranges::all_of(instruction.inputs, is_known));
    if (instruction.primitive == Primitive::end_rare) --rare_depth;
    if (instruction.primitive != Primitive::fetch) continue;
    const auto [slice, offset, mask] = instruction.inputs;
    if (const auto port = add_indexed_row(slice, offset, Role::load, mask != ir::no_id))
      instruction = {Primitive::load, instruction.type, {mask, ir::no_id, ir::no_id}, *port};
  }
  std::erase_if(program.scatters, [&](const ir::Scatter& scatter) {
    if (scatter.kind != ir::Scatter::Kind::store) return false;
    const auto port = add_indexed_row(scatter.address, scatter.offset, Role::store);
    if (port) program.stores.push_back({*port, scatter.value});
    return port.has_value();
  });
}

int UniformValues::widest() const {
  const std::vector<bool> is_needed = ir::find_needed(program);
  // Masks come from 64-bit positions, which are soon narrowed.
  const bool has_masks = std::ranges::any_of(indexed_rows, &IndexedRow::is_masked);
  int bits = 8;
  for (std::size_t i = 0; i < is_uniform.size(); ++i) {
    const DType type = program.instructions[i].type;
    if (is_needed[i] && !is_uniform[i] && !(has_masks && (type == int64 || type == uint64)))
      bits = std::max(bits, traits(type).bits);
  }
  for (const ir::Store& store : program.stores)
    bits = std::max(bits, traits(program.instructions[store.value].type).bits);
  return bits;
}

}  // namespace fusewise::host
