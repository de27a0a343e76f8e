#pragma once

#include <cstddef>
#include <fusewise/device.hpp>
#include <memory>

namespace fusewise {

/// The caller's source of memory for new tensors and temporaries. Any thread may call it.
class FUSEWISE_API Allocator {
 public:
  virtual ~Allocator() = default;

  /// Memory aligned to 16 bytes or more that work queued on `stream` may use. On failure, throw
  /// or return null.
  virtual void* allocate(std::size_t bytes, Stream stream) = 0;

  /// Work on the block may still be queued on `stream`, and on no other.
  virtual void deallocate(void* block, std::size_t bytes, Stream stream) noexcept = 0;
};

/// Later allocations on `device` come from `allocator`; null restores the built-in pool.
FUSEWISE_API void set_allocator(Device device, std::shared_ptr<Allocator> allocator);

/// Returns the built-in pool's idle memory to the system.
FUSEWISE_API void trim_memory(Device device);

/// Caps the bytes in use on `device`. An allocation past the cap throws `MemoryError`.
/// `SIZE_MAX` lifts it.
FUSEWISE_API void set_memory_limit(Device device, std::size_t bytes);

/// Bytes allocated on `device` and not yet freed. Wrapped memory does not count.
FUSEWISE_API std::size_t memory_in_use(Device device);

}  // namespace fusewise
