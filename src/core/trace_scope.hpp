#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

namespace fusewise {

/// Lives while `prepare` calls a function on this thread.
class TraceScope {
 public:
  TraceScope() = default;
  ~TraceScope() {
    if (enclosing_ != nullptr) enclosing_->has_side_effects |= has_side_effects;
    innermost = enclosing_;
  }
  TraceScope(const TraceScope&) = delete;
  TraceScope& operator=(const TraceScope&) = delete;

  /// The innermost, or null.
  static TraceScope* current() { return innermost; }
  /// 0 outside any trace.
  static std::uint64_t current_id() { return innermost != nullptr ? innermost->id : 0; }

  const std::uint64_t id = ++count;
  /// Whether the function itself has read or written elements that are older than the trace.
  bool has_side_effects = false;

 private:
  static inline std::atomic<std::uint64_t> count = 0;
  static inline thread_local TraceScope* innermost = nullptr;
  TraceScope* enclosing_ = std::exchange(innermost, this);
};

}  // namespace fusewise
