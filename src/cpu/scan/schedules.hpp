#pragma once

#include "kernel/backend.hpp"

namespace fusewise::host {

std::unique_ptr<kernel::Schedule> schedule_scan(kernel::Loop loop, const kernel::Nest& nest);
std::unique_ptr<kernel::Schedule> schedule_ragged(kernel::Loop loop, const kernel::Nest& nest);

}  // namespace fusewise::host
