#pragma once

#include <array>
#include <cstddef>
#include <memory_resource>
#include <vector>

namespace fusewise {

/// Memory for containers that die together. The first `bytes` of it are on the stack, which is what
/// keeps a small call cheap.
template <std::size_t bytes>
class Arena : public std::pmr::monotonic_buffer_resource {
 public:
  Arena() : monotonic_buffer_resource(&room_, bytes) {}

 private:
  alignas(std::max_align_t) std::array<std::byte, bytes> room_;
};

}  // namespace fusewise
