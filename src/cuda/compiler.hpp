#pragma once

#include <string>

namespace fusewise::gpu {

/// A cubin for CUDA C++ that includes no header, from the disk cache or else from NVRTC.
std::string compile_cubin(const std::string& source, int architecture);

}  // namespace fusewise::gpu
