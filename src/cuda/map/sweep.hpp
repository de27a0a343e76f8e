#pragma once

#include "kernel/backend.hpp"

namespace fusewise::gpu {

/// For a loop whose operands all lie in about the same order.
std::unique_ptr<kernel::Schedule> schedule_sweep(kernel::Loop loop);

}  // namespace fusewise::gpu
