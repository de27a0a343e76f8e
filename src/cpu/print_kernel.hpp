#pragma once

#include "cpu/print_access.hpp"
#include "ir/program.hpp"

namespace fusewise::host {

/// LLVM IR for a `BlockFunction`.
std::string print_kernel(const ir::Program& program, std::span<const plan::Operand> operands,
                         std::span<const Access> accesses, std::size_t scalar_words);

}  // namespace fusewise::host
