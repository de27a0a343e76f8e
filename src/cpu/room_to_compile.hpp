#pragma once

namespace fusewise::host {

/// Throws `MemoryError` where LLVM, which aborts the process when an allocation fails, might.
void check_room_to_compile();

}  // namespace fusewise::host
