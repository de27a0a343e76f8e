#pragma once

#include "cpu/reduce/print_tree.hpp"

namespace fusewise::host {

/// Adds the `BlockFunction` numbered `number`, which combines each `tree.radix` neighbouring
/// partial results at `addresses` into one, in place. It works in whole vectors, past the last
/// column.
///
/// If the tree joins neighbours, `columns` counts the results. Otherwise it combines rows that lie
/// `steps[0]` values apart, and there are `rows` by `columns` results.
void print_combine(LlvmText& text, std::size_t number, const Tree& tree);

}  // namespace fusewise::host
