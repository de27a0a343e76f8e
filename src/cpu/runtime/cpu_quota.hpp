#pragma once

#include <optional>

namespace fusewise::host {

/// The cores' worth of time that the process's cgroups allow, rounded up. A container that
/// sees all the machine's cores would be throttled if it used them.
std::optional<int> cores_in_quota();

}  // namespace fusewise::host
