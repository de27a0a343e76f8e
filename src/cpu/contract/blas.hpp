#pragma once

// Matrix products on the CPU. BLAS stores the sums, and any epilogue is a pass of its own.

#include "kernel/backend.hpp"

namespace fusewise::host {

/// The dtype in which BLAS multiplies operands of `dtype`. Sums of int8 are exact in it.
DType blas_dtype(DType dtype, std::int64_t k);

bool suits_blas(const kernel::Loop& loop, const kernel::Product& product);
std::unique_ptr<kernel::Schedule> schedule_blas(kernel::Loop loop, const kernel::Product& product);

}  // namespace fusewise::host
