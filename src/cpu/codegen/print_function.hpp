#pragma once

// The parts that every generated `BlockFunction` has.

#include "cpu/codegen/llvm_text.hpp"

namespace fusewise::host {

/// The first `count` words of an array among a `BlockFunction`'s parameters.
std::vector<Typed> load_words(LlvmText& text, std::string_view array, std::size_t count);
/// Ends a `BlockFunction`'s entry block with a loop through its rows.
void print_rows(LlvmText& text, int step, const std::function<void(const Typed& row)>& print_body);
/// A loop within that one.
void print_columns(LlvmText& text, int step,
                   const std::function<void(const Typed& column)>& print_body);
/// Ends a `BlockFunction` whose last branch goes to `%done`.
void end_block_function(LlvmText& text, std::size_t number);

}  // namespace fusewise::host
