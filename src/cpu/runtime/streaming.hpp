// Stores that bypass the cache.
#pragma once

#include <span>

#include "kernel/loop.hpp"

namespace fusewise::host {

/// Below this, streaming stores would push out of the cache what the next kernel wants.
inline constexpr std::int64_t min_large_bytes = 24 << 20;

/// The `streaming` argument of a kernel of a large loop, whose rows have `columns`.
std::uint64_t streaming_stores(const kernel::Loop& loop, std::span<const std::uint64_t> words,
                               std::int64_t columns);
/// Streaming stores are not ordered with the release that ends a task.
void finish_streaming();

}  // namespace fusewise::host
