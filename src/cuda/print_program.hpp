#pragma once

#include <string>

#include "ir/program.hpp"

namespace fusewise::gpu {

/// CUDA C++ for `compute(Port* ports, const u64* scalars)`, which runs a program at one position.
std::string print_program(const ir::Program& program);

}  // namespace fusewise::gpu
