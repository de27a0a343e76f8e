#pragma once

#include <functional>
#include <optional>
#include <span>

#include "cpu/codegen/llvm_text.hpp"
#include "ir/program.hpp"

namespace fusewise::host {

/// Loads the lanes of a port where a mask is true.
using MaskedLoad = std::function<Typed(std::size_t port, const Typed& mask)>;

/// Prints a program's instructions on vectors of `lanes`. It reads the ports that the program
/// loads, and sets those that it stores. `scalars` are i64 words. If `side_exit` names a block,
/// rare blocks are left out, and a vector that needs one branches there before it has any effect.
/// With `count`, only that many lanes are in bounds. It skips the instructions that are `known`.
void print_program(LlvmText& text, const ir::Program& program, int lanes,
                   std::span<const Typed> scalars, std::span<Typed> ports,
                   std::span<const Typed> known = {}, std::string_view side_exit = {},
                   const std::optional<Typed>& count = {}, const MaskedLoad& masked_load = {});

/// Prints the instructions that need only the ports that have values, and returns them as `known`.
std::vector<Typed> print_available(LlvmText& text, const ir::Program& program, int lanes,
                                   std::span<const Typed> scalars, std::span<Typed> ports);

/// Prints only the chosen instructions, in one lane, and returns a value for each instruction.
std::vector<Typed> print_chosen(LlvmText& text, const ir::Program& program,
                                const std::vector<bool>& is_chosen, std::span<const Typed> scalars,
                                std::span<Typed> ports);

}  // namespace fusewise::host
