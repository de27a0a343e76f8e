#pragma once

#include "cuda/contract/tiling.hpp"
#include "kernel/backend.hpp"

namespace fusewise::gpu {

/// Between the rows of sums that pass to the epilogue, which then start in different banks.
inline int sums_pitch(const Tiling& tiling) { return tiling.columns + 8; }

/// The threads that multiply. Any others only load.
int busy_threads(const TilingProblem& problem, const Tiling& tiling);

/// Of the totals of chunks, if they are too many to wait in registers.
int shared_total_bytes(const TilingProblem& problem, const Tiling& tiling);

/// The blocks that a multiprocessor's registers must hold at once.
int resident_blocks(const TilingProblem& problem, const Tiling& tiling);

/// In microseconds.
double estimate_multistage(const TilingProblem& problem, const Tiling& tiling);

std::unique_ptr<kernel::Schedule> schedule_multistage(kernel::Loop loop,
                                                      const kernel::Product& product,
                                                      const Chip& chip, Multiplier multiplier,
                                                      const Tiling& tiling);

}  // namespace fusewise::gpu
