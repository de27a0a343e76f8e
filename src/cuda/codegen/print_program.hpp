#pragma once

#include <string>

#include "ir/program.hpp"

namespace fusewise::gpu {

/// CUDA C++ for `compute(Port* ports, const u64* scalars, Faults& faults, bool exists)`, which runs
/// a program at one position. Past the end of the loop `exists` is false, and it notes no fault.
std::string print_program(const ir::Program& program);

}  // namespace fusewise::gpu
