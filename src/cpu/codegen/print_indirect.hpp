#pragma once

// Loads and stores at a vector of addresses. Lanes outside `mask` touch nothing, and load 0.

#include "cpu/codegen/llvm_text.hpp"
#include "ir/program.hpp"

namespace fusewise::host {

/// What is read in place of memory that is out of range. It is as long as any vector.
inline constexpr std::string_view zeros_declaration =
    "@zeros = private constant [512 x i8] zeroinitializer, align 64";

Typed print_fetch(LlvmText& text, const Typed& addresses, const Typed& mask, int bits, int lanes);
void print_scatter(LlvmText& text, ir::Scatter::Kind kind, const Typed& addresses,
                   const Typed& mask, const Typed& values, int lanes);

/// Writes the `Fault` of the first lane where `conditions` holds, if there is one.
void print_report(LlvmText& text, const Typed& conditions, const Typed& addresses,
                  const Typed& indices, const Typed& extents, int lanes);

/// Elements of 8 or 16 bits, as i32s. The hardware gathers only whole words, and these lie within
/// the aligned words of their elements, so they cross into no other page.
Typed print_narrow_gather(LlvmText& text, const Typed& addresses, int bits, int lanes);

}  // namespace fusewise::host
