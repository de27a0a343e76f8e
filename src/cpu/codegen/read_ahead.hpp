// Prefetching for the loads of a large loop that move steadily through memory.
#pragma once

#include "cpu/codegen/llvm_text.hpp"
#include "kernel/loop.hpp"

namespace fusewise::host {

/// The hardware prefetcher keeps only a few lines of each page in flight. Reading this many pages
/// at once is nearly twice as fast as reading one.
inline constexpr int pages_in_flight = 8;

/// The operands that a kernel reads ahead of. It is part of the layout class.
class ReadAhead {
 public:
  ReadAhead() = default;
  /// For a large loop that is walked in order, outermost axis first.
  explicit ReadAhead(const kernel::Loop& loop);

  /// For a kernel that reads `bytes` of each operand again, from the cache. It fetches those that
  /// follow, since memory would otherwise be idle.
  ReadAhead beyond(std::int64_t bytes) const;

  bool is_empty() const { return operands_ == 0; }
  bool has(std::size_t operand) const {
    return operand < max_operands && (operands_ >> operand & 1) != 0;
  }

  /// For a load that has reached the cache line at an i64 address.
  void print(LlvmText& text, const Typed& address) const;

 private:
  static constexpr std::size_t max_operands = 32;
  std::uint32_t operands_ = 0;
  /// Of a window.
  std::int32_t pages_ = 0;
  /// How many pages ahead it reads, if a window is one page.
  std::int32_t distance_ = 1;
};

}  // namespace fusewise::host
