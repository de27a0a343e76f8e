#pragma once

#include "kernel/backend.hpp"

namespace fusewise::gpu {

/// Whether an operand is worth transposing through shared memory.
bool needs_tiles(const kernel::Loop& loop);
std::unique_ptr<kernel::Schedule> schedule_tiles(kernel::Loop loop);

}  // namespace fusewise::gpu
