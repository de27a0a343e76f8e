#pragma once

#include <cstddef>
#include <cstdint>

namespace fusewise::host {

/// Runs of adjacent elements, `pitch` bytes apart.
template <class Byte>
struct Runs {
  Byte* first;
  std::int64_t pitch;
};

/// Element j of run i of `from` becomes element i of run j of `to`. `from` has `count` runs of
/// `length` elements of `element_bytes`: 1, 2, 4 or 8.
void transpose(int element_bytes, Runs<const std::byte> from, Runs<std::byte> to,
               std::int64_t count, std::int64_t length);

}  // namespace fusewise::host
