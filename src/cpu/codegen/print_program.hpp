#pragma once

#include <optional>
#include <span>

#include "cpu/codegen/llvm_text.hpp"
#include "ir/program.hpp"

namespace fusewise::host {

/// Prints a program's instructions on vectors of `lanes`. It reads the ports that the program
/// loads, and sets those that it stores. `scalars` are i64 words. If `side_exit` names a block,
/// rare blocks are left out, and a vector that needs one branches there before it has any effect.
/// With `count`, only that many lanes are in bounds.
void print_program(LlvmText& text, const ir::Program& program, int lanes,
                   std::span<const Typed> scalars, std::span<Typed> ports,
                   std::span<const Typed> invariants = {}, std::string_view side_exit = {},
                   const std::optional<Typed>& count = {});

/// Prints ahead of a loop the values that depend only on scalars and on those ports that have
/// names. `print_program` takes the result.
std::vector<Typed> print_invariants(LlvmText& text, const ir::Program& program, int lanes,
                                    std::span<const Typed> scalars, std::span<Typed> ports);

}  // namespace fusewise::host
