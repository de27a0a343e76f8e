#pragma once

#include "cpu/codegen/print_access.hpp"
#include "cpu/reduce/batching.hpp"
#include "cpu/reduce/print_tree.hpp"

namespace fusewise::host {

/// Whether a reducing kernel can run a pass, and is worth its size.
bool suits_reducing_kernel(const ir::Program& elements, const ir::Program& combining,
                           const kernel::Nest& nest);

/// Adds the `BlockFunction` numbered `number`, which runs a program that only feeds the tree's
/// accumulators, and combines its values in registers. It stores one vector for each chunk of
/// `tree.radix` vectors. Those follow each other along a row, or across rows lie one below another.
///
/// It loads whole chunks along rows and whole vectors across them, past the last column.
void print_reducing_kernel(LlvmText& text, std::size_t number, const ir::Program& program,
                           const Tree& tree, const Batching& batching, ReadAhead read_ahead,
                           std::span<const kernel::Operand> operands,
                           std::span<const Access> accesses, std::size_t scalar_words);

}  // namespace fusewise::host
