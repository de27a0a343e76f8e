#pragma once

#include "fuse/partition.hpp"

namespace fusewise::fuse {

/// Levels put every kernel off for as long as they can. So the gradients of all weights would come
/// last, and what they read would all be alive at once. This runs a kernel that frees memory as
/// soon as it can, if that saves much scratch.
void order_for_memory(Sequence& sequence, std::span<const Temporary> temporaries,
                      const Request& request);

}  // namespace fusewise::fuse
