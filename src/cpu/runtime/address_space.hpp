#pragma once

namespace fusewise::host {

/// Throws `MemoryError` where LLVM, which aborts the process when an allocation fails, might.
void check_room_to_compile();

/// The same for OpenBLAS, which tries for ever to map the buffer of its first call.
void check_room_for_blas();

}  // namespace fusewise::host
