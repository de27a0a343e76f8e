#pragma once

#include <cstdint>
#include <functional>

#include "kernel/loop.hpp"

namespace fusewise::host {

/// `FUSEWISE_THREADS`, or else the cores that this process may use and has a quota for.
int thread_count();

/// As many threads as the work pays for. A slow operand is gathered or staged.
int choose_threads(const kernel::Loop& loop, std::int64_t slow_operands);

/// Calls `work(begin, end)` on ranges that cover [0, count), on up to `threads` threads.
void run_in_parallel(std::int64_t count, int threads,
                     const std::function<void(std::int64_t, std::int64_t)>& work);

}  // namespace fusewise::host
