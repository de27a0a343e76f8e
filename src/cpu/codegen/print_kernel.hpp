#pragma once

#include "cpu/codegen/lanes.hpp"
#include "cpu/codegen/print_access.hpp"
#include "cpu/codegen/read_ahead.hpp"
#include "ir/program.hpp"

namespace fusewise::host {

/// Adds the `BlockFunction` numbered `number`, which runs a program. It loads and stores the
/// operands whose ports the program does, and leaves the rest alone. It interleaves registers up
/// to `most_lanes`.
void print_kernel(LlvmText& text, std::size_t number, const ir::Program& program,
                  std::span<const kernel::Operand> operands, std::span<const Access> accesses,
                  ReadAhead read_ahead, std::size_t scalar_words,
                  int most_lanes = Lanes::unlimited);

}  // namespace fusewise::host
