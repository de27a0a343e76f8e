#pragma once

#include "cuda/runtime/chip.hpp"
#include "kernel/backend.hpp"

namespace fusewise::gpu {

std::unique_ptr<kernel::Schedule> schedule_sort(kernel::Loop loop, const kernel::Sort& sort,
                                                const Chip& chip);

}  // namespace fusewise::gpu
