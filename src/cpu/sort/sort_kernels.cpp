#include "cpu/sort/sort_kernels.hpp"

#include "core/interrupts.hpp"
#include "cpu/codegen/print_kernel.hpp"
#include "kernel/batches.hpp"

namespace fusewise::host {

using kernel::Operand;
using kernel::Sort;

SortKernels::SortKernels(kernel::SortLoop parts, std::int64_t block_rows) : parts_(parts) {
  constexpr std::int64_t min_rows_across = 8;
  // Memory then stays busy while the scalar loops of a sum run.
  if (parts.sort.summed) read_ahead_ = ReadAhead(parts.loop);
  for (const std::size_t program : {Sort::epilogue_program, Sort::prologue_program}) {
    const std::span own = program == Sort::epilogue_program ? parts.epilogue() : parts.prologue();
    is_across_[program] = block_rows >= min_rows_across && parts.lies_across(own);
    for (const Operand& operand : own) {
      const Operand turned =
          with_axis_last(operand, is_across_[program] ? parts.batch_axis() : parts.row_axis());
      const Access access = direct_access(turned, parts.row_axis());
      // A block may start within a byte, and a store that stands still has only one column.
      const bool takes_any_step =
          access == Access::broadcast ? operand.is_written() : operand.bits == 4;
      accesses_.push_back(takes_any_step ? Access::strided : access);
    }
  }
}

void SortKernels::add_class(Key& key) const {
  key.add(is_across_, read_ahead_);
  for (const Access access : accesses_) key.add(access);
}

std::string SortKernels::describe() const {
  return describe_accesses(parts_.loop.operands, accesses_);
}

std::string SortKernels::print(std::span<const ir::Program> programs,
                               std::size_t scalar_words) const {
  LlvmText text;
  for (const std::size_t program : {Sort::epilogue_program, Sort::prologue_program}) {
    std::vector<Operand> operands = parts_.loop.operands;
    std::vector<Access> accesses = accesses_;
    for (const int bits : {parts_.sort.key_port_bits(), parts_.sort.value_bits}) {
      const auto role =
          program == Sort::prologue_program ? kernel::Role::store : kernel::Role::load;
      operands.push_back({.role = role, .bits = bits, .strides = {}});
      accesses.push_back(is_across_[program] ? Access::strided : Access::contiguous);
    }
    print_kernel(text, program, programs[program], operands, accesses,
                 program == Sort::prologue_program ? read_ahead_ : ReadAhead(), scalar_words);
  }
  return text.finish();
}

SortKernels::Runner::Runner(const SortKernels& kernels, const MachineCode& code,
                            std::span<const std::uint64_t> words)
    : kernels_(kernels),
      code_(code),
      words_(words),
      addresses_(kernels.accesses_.size() + Sort::own_ports),
      steps_(2 * addresses_.size()) {}

void SortKernels::Runner::run(std::size_t program, const RowBlock& block, void* keys,
                              void* values) {
  poll_interrupts();
  const kernel::SortLoop parts = kernels_.parts_;
  const std::size_t operands = parts.loop.operands.size();
  const bool is_across = kernels_.is_across_[program];
  std::int64_t* const row_steps = &steps_[is_across ? addresses_.size() : 0];
  std::int64_t* const column_steps = &steps_[is_across ? 0 : addresses_.size()];
  for (std::size_t i = 0; i < operands; ++i) {
    const Operand& operand = parts.loop.operands[i];
    row_steps[i] = operand.strides[parts.batch_axis()] * operand.kernel_address_step();
    column_steps[i] = operand.strides.back() * operand.kernel_address_step();
    addresses_[i] = words_[i] + block.first_column * column_steps[i] +
                    kernel::batch_offset(parts.loop, operand, parts.row_axis(), block.first_row);
  }
  const auto set_own_port = [&](std::size_t port, void* buffer, int bits) {
    addresses_[operands + port] = reinterpret_cast<std::uintptr_t>(buffer);
    row_steps[operands + port] = block.pitch * bits / 8;
    column_steps[operands + port] = bits / 8;
  };
  set_own_port(Sort::key_port, keys, parts.sort.key_port_bits());
  set_own_port(Sort::value_port, values, parts.sort.value_bits);
  PrefetchQueue empty;
  code_.function(program)(addresses_.data(), words_.data() + operands, steps_.data(),
                          is_across ? block.columns : block.rows,
                          is_across ? block.rows : block.columns, 0, &empty);
}

}  // namespace fusewise::host
