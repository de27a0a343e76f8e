#pragma once

// How attention's kernels reach their operands.

#include "cuda/codegen/skeleton.hpp"
#include "kernel/attention.hpp"

namespace fusewise::gpu {

/// What the heads that are at work together may take of L2.
inline constexpr std::int64_t band_bytes = 16 << 20;

/// For each part that is a matrix.
using TensorMaps = std::array<CUtensorMap, 4>;

/// For vectors of `lanes` along `axis`, of which the operand has `extent` positions.
OperandClass classify(kernel::AttentionLoop parts, const kernel::Operand& operand, std::size_t axis,
                      int lanes, std::int64_t extent);

/// Along the axes that positions.cuh names.
void add_strides(Arguments& arguments, kernel::AttentionLoop parts);

/// For boxes of so many heads and rows of a plain matrix. `words` are those of a launch.
CUtensorMap map_of(kernel::AttentionLoop parts, kernel::Part part,
                   std::span<const std::uint64_t> words, std::int64_t heads, std::int64_t rows);

}  // namespace fusewise::gpu
