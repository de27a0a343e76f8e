#pragma once

#include <string>

#include "ir/program.hpp"

namespace fusewise::gpu {

/// CUDA C++ for `compute(Port* ports, const u64* scalars, Faults& faults, bool in_bounds)`, which
/// runs a program at one position. Past the end of the loop `in_bounds` is false, and it notes no
/// fault.
std::string print_program(const ir::Program& program);

}  // namespace fusewise::gpu
