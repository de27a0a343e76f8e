#pragma once

#include "core/runtime.hpp"
#include "kernel/backend.hpp"

namespace fusewise::gpu {

int device_count();
/// That of this thread's context, or 0. It does not start the driver.
int current_index();
int index_of(Stream stream);

Runtime& runtime(int index);
const kernel::Backend& backend(int index);

}  // namespace fusewise::gpu
