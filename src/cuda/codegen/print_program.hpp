#pragma once

#include "cuda/codegen/cuda_text.hpp"
#include "ir/program.hpp"

namespace fusewise::gpu {

/// Defines `compute(Port* ports, const u64* scalars, Faults& faults, bool in_bounds)`, which
/// runs a program at one position. Past the end of the loop `in_bounds` is false, and it notes no
/// fault.
void print_program(CudaText& text, const ir::Program& program);

}  // namespace fusewise::gpu
