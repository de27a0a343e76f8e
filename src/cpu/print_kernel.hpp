#pragma once

#include "cpu/print_access.hpp"
#include "cpu/read_ahead.hpp"
#include "ir/program.hpp"

namespace fusewise::host {

/// Adds the `BlockFunction` numbered `number`, which runs a program. It loads and stores the
/// operands whose ports the program does, and leaves the rest alone. One that `is_rare` is made to
/// be quick to compile.
void print_kernel(LlvmText& text, std::size_t number, const ir::Program& program,
                  std::span<const kernel::Operand> operands, std::span<const Access> accesses,
                  ReadAhead read_ahead, std::size_t scalar_words, bool is_rare = false);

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
