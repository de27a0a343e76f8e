#pragma once

#include "cuda/codegen/compiler.hpp"
#include "cuda/contract/multiplier.hpp"

namespace fusewise::gpu {

/// For Ampere and later. NVIDIA documents none of this arithmetic, so a GPU is asked, once.
TensorCoreBits test_tensor_cores(int gpu_index, const Compiler& compiler);

std::string self_test_source();

}  // namespace fusewise::gpu
