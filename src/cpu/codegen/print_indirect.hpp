#pragma once

// Loads and stores at a vector of addresses. Lanes whose address is 0 touch nothing.

#include "cpu/codegen/llvm_text.hpp"
#include "ir/program.hpp"

namespace fusewise::host {

Typed print_fetch(LlvmText& text, const Typed& addresses, int bits, int lanes);
void print_scatter(LlvmText& text, ir::Scatter::Kind kind, const Typed& addresses,
                   const Typed& values, int bits, int lanes);

/// Writes the `Fault` of the first lane where `conditions` holds, if there is one.
void print_report(LlvmText& text, const Typed& conditions, const Typed& addresses,
                  const Typed& indices, const Typed& extents, int lanes);

}  // namespace fusewise::host
