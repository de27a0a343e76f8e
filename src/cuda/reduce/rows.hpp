#pragma once

#include "cuda/runtime/chip.hpp"
#include "kernel/backend.hpp"

namespace fusewise::gpu {

std::unique_ptr<kernel::Schedule> schedule_rows(kernel::Loop loop, const kernel::Nest& nest,
                                                const Chip& chip);

}  // namespace fusewise::gpu
