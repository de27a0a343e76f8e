#pragma once

#include "cpu/codegen/print_access.hpp"
#include "cpu/reduce/batching.hpp"
#include "cpu/reduce/print_tree.hpp"

namespace fusewise::host {

/// Whether a folding kernel can run a pass, and is worth its size.
bool suits_folding_kernel(const ir::Program& elements, const ir::Program& combining,
                          const kernel::Nest& nest);

/// Adds the `BlockFunction` numbered `number`, which runs a program that only stores the tree's
/// folds, and combines their values before they leave the registers. It stores one vector for each
/// group of `tree.radix`: of vectors along a row, or across the rows of vectors below one another.
///
/// It loads whole groups along rows and whole vectors across them, past the last column.
void print_folding_kernel(LlvmText& text, std::size_t number, const ir::Program& program,
                          const Tree& tree, const Batching& batching,
                          std::span<const kernel::Operand> operands,
                          std::span<const Access> accesses, std::size_t scalar_words);

}  // namespace fusewise::host
