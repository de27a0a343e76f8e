#pragma once

#include <cstdint>

namespace fusewise {

/// Bad input that a kernel has found. Kernels write both words with one store.
struct alignas(16) Fault {
  /// In place of an extent, for a distribution's parameter that is out of range.
  static constexpr std::int64_t bad_parameter = -1;
  /// The same for a length of attention that is not from 0 to `keys`. It is its own inverse.
  template <class T>
  static T bad_length(T keys) {
    return -2 - keys;
  }

  std::int64_t index = 0;
  /// 0 if there is no fault.
  std::int64_t extent = 0;

  /// `place` follows the cause in the message.
  [[noreturn]] void raise(const char* place = "") const;
};

}  // namespace fusewise
