#pragma once

// The text of attention's backward kernels.

#include "cuda/attend/backward_tiling.hpp"
#include "cuda/attend/common_source.hpp"

namespace fusewise::gpu {

std::string_view backward_name(const BackwardTiling& tiling);
std::string_view backward_source(const BackwardTiling& tiling);

/// The elements of a gradient that a thread stores as one vector.
int gradient_lanes(kernel::AttentionLoop parts, kernel::Part part);

void print_backward_definitions(CudaText& text, const kernel::Attention& attention,
                                const BackwardTiling& tiling);
void print_backward_programs(CudaText& text, kernel::AttentionLoop parts,
                             std::span<const ir::Program> programs);

}  // namespace fusewise::gpu
