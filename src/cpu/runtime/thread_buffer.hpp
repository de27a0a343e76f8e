#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "core/interrupts.hpp"
#include "cpu/runtime/runs.hpp"

namespace fusewise::host {

/// Memory on whole cache lines that a thread keeps from one launch to the next.
class ThreadBuffer {
 public:
  /// For a task. Its contents last until the task ends.
  static std::uintptr_t of_task(std::int64_t bytes) {
    thread_local std::vector<ThreadBuffer> buffers;
    return innermost(buffers).reserve(bytes);
  }

  /// For the thread that starts tasks, which may run those of other launches while it waits.
  static std::uintptr_t of_launch(std::int64_t bytes) {
    thread_local std::vector<ThreadBuffer> buffers;
    return innermost(buffers).reserve(bytes);
  }

 private:
  struct alignas(line_bytes) Line {
    std::array<std::byte, line_bytes> bytes;
  };

  /// An interrupt handler may run kernels in the middle of another.
  static ThreadBuffer& innermost(std::vector<ThreadBuffer>& buffers) {
    const std::size_t depth = Interruptible::handler_depth();
    if (buffers.size() <= depth) buffers.resize(depth + 1);
    return buffers[depth];
  }

  std::uintptr_t reserve(std::int64_t bytes) {
    lines_.resize(std::max<std::size_t>(lines_.size(), ceil_divide(bytes, line_bytes)));
    return reinterpret_cast<std::uintptr_t>(lines_.data());
  }

  std::vector<Line> lines_;
};

}  // namespace fusewise::host
