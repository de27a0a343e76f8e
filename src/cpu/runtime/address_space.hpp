#pragma once

namespace fusewise::host {

/// LLVM aborts the process when an allocation fails, so this throws `MemoryError` if one might.
void check_memory_to_compile();

/// The same for OpenBLAS, which tries for ever to map the buffer of its first call.
void check_memory_for_blas();

}  // namespace fusewise::host
