#pragma once

#include "cuda/codegen/cuda_text.hpp"
#include "ir/program.hpp"

namespace fusewise::gpu {

/// Defines `Code`, whose `run(ports, scalars, effects, in_bounds)` runs a program at one position.
/// Past the end of the loop `in_bounds` is false, and it touches no memory and notes no fault. The
/// other members are for `run_lanes` in fragment.cuh.
void print_program(CudaText& text, const ir::Program& program);

/// The bits that an instruction moves to the upper half of a word, as widening a bfloat16 does.
std::optional<ir::Id> widened_bfloat16(const ir::Program& program, const ir::Instruction& shifted);

}  // namespace fusewise::gpu
