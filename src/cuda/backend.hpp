#pragma once

#include "core/runtime.hpp"
#include "cuda/runtime/chip.hpp"
#include "kernel/backend.hpp"

namespace fusewise::gpu {

int device_count();
/// That of this thread's context, or 0. It does not start the driver.
int current_index();
int index_of(Stream stream);

Runtime& runtime(int index);
/// For a GPU that is not there, which `explain` may ask about, it plans as for an H100.
const kernel::Backend& backend(int index);
/// A back end that plans and prints for `chip`, but cannot compile. It opens neither the driver nor
/// NVRTC.
std::unique_ptr<const kernel::Backend> make_backend(const Chip& chip);

}  // namespace fusewise::gpu
