#pragma once

#include <optional>
#include <string>

#include "ir/program.hpp"

namespace fusewise::gpu {

std::string_view pairs_source();

/// A prologue as an expression of pairs.cuh over `pairs`, which has two elements for each port.
/// That takes half the instructions. It is absent unless it has the same bits: unless `dtype`, a
/// 16-bit float, holds the operands of every step exactly, as it does for `(q - zero) * scale`.
std::optional<std::string> print_pairs(const ir::Program& prologue, DType dtype);

}  // namespace fusewise::gpu
