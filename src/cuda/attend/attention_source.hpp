#pragma once

// The text of attention's kernels.

#include "cuda/attend/attention_tiling.hpp"
#include "cuda/codegen/cuda_text.hpp"
#include "ir/program.hpp"

namespace fusewise::gpu {

/// What one launch of the kernel does.
struct Task {
  static constexpr std::int64_t attend = 0, finish_split = 1, reset_counter = 2;
};

std::string_view attention_name(const AttentionTiling& tiling);
std::string_view attention_source(const AttentionTiling& tiling);

// For the queries, the keys or the values.
int size_of(const kernel::Attention& attention, kernel::Part part);
/// The elements that a thread takes as one vector.
int lanes_of(kernel::AttentionLoop parts, kernel::Part part);

/// All that follows from the kernel's key, and is not among the skeleton's own constants.
void print_attention_definitions(CudaText& text, kernel::AttentionLoop parts,
                                 const AttentionTiling& tiling);
void print_attention_programs(CudaText& text, kernel::AttentionLoop parts,
                              const AttentionTiling& tiling, std::span<const ir::Program> programs);

}  // namespace fusewise::gpu
