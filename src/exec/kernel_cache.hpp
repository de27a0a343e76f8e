#pragma once

#include "exec/launches.hpp"

namespace fusewise::exec {

/// The code for a launch with this key. It is compiled only if the process-wide cache lacks it.
std::shared_ptr<const Code> find_code(const Key& key, const Launch& launch);

}  // namespace fusewise::exec
