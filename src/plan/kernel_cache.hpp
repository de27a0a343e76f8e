#pragma once

#include <functional>

#include "kernel/backend.hpp"

namespace fusewise::kernel {

/// The code for `key`, from `build` if the process-wide cache lacks it. The cache keeps the most
/// recently used kernels, and any thread may call it.
std::shared_ptr<const Code> find_or_build(
    const Key& key, const std::function<std::shared_ptr<const Code>()>& build);

}  // namespace fusewise::kernel
