#pragma once

// The parts that generated functions share.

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
/// Returns from a function that has other parameters, and ends it.
void end_function(LlvmText& text, std::size_t number, std::string_view parameters);

/// The values that one turn of a loop hands to the next.
using Carried = std::vector<Typed>;

/// Prints `for (i = begin; i < end; i += step)` over i64s, and returns what the last turn left.
Carried print_loop(LlvmText& text, const Typed& begin, const Typed& end, std::int64_t step,
                   Carried carried, const std::function<void(const Typed&, Carried&)>& print_body);
/// Runs the body only if an i1 is true, and returns the values as it or its absence left them.
Carried print_if(LlvmText& text, const Typed& condition, Carried carried,
                 const std::function<void(Carried&)>& print_body);

}  // namespace fusewise::host
