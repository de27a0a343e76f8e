#pragma once

#include "kernel/backend.hpp"

namespace fusewise::host {

std::unique_ptr<kernel::Schedule> schedule_sort(kernel::Loop loop, const kernel::Sort& sort);

}  // namespace fusewise::host
