#pragma once

#include "cpu/codegen/llvm_text.hpp"
#include "ir/value.hpp"

namespace fusewise::host {

using Values = std::vector<ir::Value>;

/// Prints what `trace` makes of some vectors of floats or of signed integers, with its narrow
/// integers widened. It is for formulas that would be hard to read as LLVM's instructions.
std::vector<Typed> print_traced(LlvmText& text, int lanes, std::vector<Typed> inputs,
                                const std::function<Values(const Values&)>& trace);

}  // namespace fusewise::host
