#pragma once

#include "core/runtime.hpp"
#include "plan/backend.hpp"

namespace fusewise::host {

Runtime& runtime();
const plan::Backend& backend();

}  // namespace fusewise::host
