#pragma once

#include "cpu/llvm_text.hpp"
#include "plan/passes.hpp"

namespace fusewise::host {

/// Adds the `BlockFunction` numbered `number`, which combines each `radix` neighbouring values of
/// the folds at `addresses` into one, in place. It works in whole vectors, past the last column.
///
/// Along rows, `columns` counts the results. Across them, the neighbours are rows that lie
/// `steps[0]` values apart, and there are `rows` by `columns` results.
void print_fold(LlvmText& text, std::size_t number, const ir::Program& combining,
                std::span<const plan::Slot> folds, int radix, bool is_across);

}  // namespace fusewise::host
