#pragma once

// The text of attention's kernels.

#include "cuda/attend/attention_tiling.hpp"
#include "cuda/attend/common_source.hpp"

namespace fusewise::gpu {

std::string_view attention_name(const AttentionTiling& tiling);
std::string_view attention_source(const AttentionTiling& tiling);

/// The elements of the queries, the keys or the values that a thread takes as one vector.
int lanes_of(kernel::AttentionLoop parts, kernel::Part part);

/// All that follows from the kernel's key, and is not among the skeleton's own constants.
void print_attention_definitions(CudaText& text, kernel::AttentionLoop parts,
                                 const AttentionTiling& tiling);
void print_attention_programs(CudaText& text, kernel::AttentionLoop parts,
                              const AttentionTiling& tiling, std::span<const ir::Program> programs);

}  // namespace fusewise::gpu
