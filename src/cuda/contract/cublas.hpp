#pragma once

// Matrix products by cuBLASLt, for `MatmulPath::library`.

#include "kernel/backend.hpp"

namespace fusewise::gpu {

/// Absent for the shapes of int8 that it lacks. Our own kernels give the same exact sums.
std::optional<kernel::MatrixFormat> cublas_format(kernel::BySide<DType> dtypes, std::int64_t k,
                                                  std::int64_t columns);

/// Whether one call does all that the loop asks.
bool suits_cublas(kernel::ProductLoop parts);

std::unique_ptr<kernel::Schedule> schedule_cublas(kernel::Loop loop, const kernel::Product& product,
                                                  int gpu_index);

}  // namespace fusewise::gpu
