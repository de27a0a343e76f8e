// Intel's Advanced Matrix Extensions, which multiply packed matrices in tile registers.
//
// They add bfloat16 products in steps of 32. Within a step, the even positions are one chain of
// FMAs from +0 and the odd ones another. The chains' sum is then added to the accumulator. FMAs in
// that order give the same bits, and also keep the subnormals that AMX would flush.
#pragma once

#include "cpu/contract/call.hpp"

namespace fusewise::host {

/// A tile register has so many rows, of so many bytes. A step takes one such row along K.
inline constexpr int amx_rows = 16, amx_row_bytes = 64;

/// Whether the processor has AMX for `dtype`, Linux lets this process use it, and it sums in the
/// order above. The first call asks Linux, which makes the frames of signals larger from then on.
bool can_use_amx(DType dtype);

/// Does what a tile function does, for one or two registers of rows and panels two registers wide.
/// It leaves the tile registers released, so other libraries on the thread may use them.
void multiply_on_amx(const Call& call, DType dtype, std::int64_t rows, std::int64_t left_pitch);

}  // namespace fusewise::host
