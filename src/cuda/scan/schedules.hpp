#pragma once

#include "cuda/runtime/chip.hpp"
#include "kernel/backend.hpp"

namespace fusewise::gpu {

std::unique_ptr<kernel::Schedule> schedule_scan(kernel::Loop loop, const kernel::Nest& nest,
                                                const Chip& chip);
std::unique_ptr<kernel::Schedule> schedule_ragged(kernel::Loop loop, const kernel::Nest& nest);

}  // namespace fusewise::gpu
