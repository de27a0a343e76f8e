#pragma once

#include "core/runtime.hpp"
#include "plan/backend.hpp"

namespace fusewise::gpu {

int device_count();
Runtime& runtime(int index);
const plan::Backend& backend(int index);

}  // namespace fusewise::gpu
