#include "cpu/attend/part_kernels.hpp"

#include "cpu/attend/buffers.hpp"
#include "cpu/attend/functions.hpp"
#include "cpu/attend/splicing.hpp"
#include "cpu/codegen/lanes.hpp"

namespace fusewise::host {
namespace {

using kernel::Attention;
using kernel::Part;

/// A cache may be stored transposed.
Along choose_column_axis(kernel::AttentionLoop parts, Part part) {
  const auto lies_along_keys = [&](const kernel::Operand& operand) {
    return operand.role == kernel::Role::load && operand.strides[parts.key_axis()] == 1 &&
           operand.repeat == 1 && operand.strides[parts.feature_axis()] >= parts.keys();
  };
  return !is_matrix(part) || std::ranges::any_of(parts.operands_of(part), lies_along_keys)
             ? Along::keys
             : Along::features;
}

int usual_columns(const Attention& attention, Part part, Along column_axis) {
  if (part == Part::score || part == Part::mask) return kernel::granule_keys;
  if (!is_matrix(part)) return 1;
  if (column_axis == Along::keys) return AttentionBuffers::stage_rows;
  return attention.size_of(part);
}

}  // namespace

PartKernels::PartKernels(kernel::AttentionLoop parts)
    : key_locator_(parts, Part::key, attention_functions::locate_keys),
      value_locator_(parts, Part::value, attention_functions::locate_values) {
  const Attention& attention = parts.attention;
  const auto add = [&](std::size_t program, std::span<const kernel::Operand> own, Along columns,
                       std::vector<PartKernel::OwnPort> ports) {
    kernels_[program] = {parts, program, own, columns, std::move(ports)};
  };
  const int word = bit_width(attention.compute_dtype());
  const PartKernel::OwnPort of_row{word, Access::broadcast};
  const std::vector<PartKernel::OwnPort> totals{{word}, of_row, of_row, of_row};
  if (!attention.is_backward())
    add(Attention::epilogue_program, parts.epilogue(), Along::features, totals);
  for (const Part part : kernel::gradient_parts)
    add(Attention::gradient_program(part), parts.stores_of(part),
        is_matrix(part) ? Along::features : Along::keys, {{word}, of_row});
  add(Attention::lse_program,
      std::span(parts.loop.operands).subspan(attention.epilogue_operands, attention.lse_stores),
      Along::features, totals);
  for (const Part part : kernel::all_parts) {
    if (!attention.has(part)) continue;
    std::vector<PartKernel::OwnPort> ports{{traits(attention.dtype_of(part)).bits}};
    if (part == Part::score) ports.push_back({8});
    if (part == Part::score && attention.is_backward()) ports.push_back({word});
    add(Attention::program_of(part), parts.operands_of(part), choose_column_axis(parts, part),
        std::move(ports));
  }
  kernels_[Attention::program_of(Part::coverage)].ignore_repeats();
}

void PartKernels::add_class(Key& key) const {
  for (const PartKernel& each : kernels_) each.add_class(key);
  key_locator_.add_class(key);
  value_locator_.add_class(key);
}

void PartKernels::print(LlvmText& text, kernel::AttentionLoop parts,
                        std::span<const ir::Program> programs, std::size_t scalar_words) const {
  const Attention& attention = parts.attention;
  const auto add = [&](const PartKernel& kernel, const ir::Program& program, std::int64_t columns) {
    kernel.print(text, parts.loop, program, scalar_words, Lanes::most_in(columns));
  };
  if (!attention.is_backward())
    add(epilogue(), programs[Attention::epilogue_program], attention.value_size);
  for (const Part part : kernel::gradient_parts) {
    if (attention.has_gradient(part))
      add(gradient(part), programs[Attention::gradient_program(part)],
          usual_columns(attention, part, gradient(part).column_axis()));
  }
  if (attention.lse_stores > 0) add(lse(), programs[Attention::lse_program], 1);
  for (const Part part : kernel::all_parts) {
    if (!attention.has(part) || attention.source(part).is_plain) continue;
    ir::Program program = programs[Attention::program_of(part)];
    if (is_matrix(part)) program = with_short_dequantising(std::move(program), attention.dtype);
    if (part == Part::score && attention.has(Part::mask))
      program = with_reports_masked(std::move(program), parts.loop.operands.size() + 1);
    add((*this)[part], program, usual_columns(attention, part, (*this)[part].column_axis()));
  }
}

}  // namespace fusewise::host
