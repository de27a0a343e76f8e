#pragma once

#include "core/runtime.hpp"
#include "kernel/backend.hpp"

namespace fusewise::host {

Runtime& runtime();
const kernel::Backend& backend();

}  // namespace fusewise::host
