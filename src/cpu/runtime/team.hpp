#pragma once

#include <functional>

namespace fusewise::host {

/// Calls `run` for each share, and rethrows the first exception. A share goes to the same thread at
/// each call, whose cache has its data, or to the caller if that thread is late.
void run_shares(int shares, const std::function<void(int share)>& run);

}  // namespace fusewise::host
