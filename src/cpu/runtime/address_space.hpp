#pragma once

namespace fusewise::host {

/// LLVM aborts the process when an allocation fails, so this throws `MemoryError` if one might.
void check_memory_to_compile();

}  // namespace fusewise::host
