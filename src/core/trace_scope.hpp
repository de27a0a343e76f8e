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
    current_ = enclosing_;
  }
  TraceScope(const TraceScope&) = delete;
  TraceScope& operator=(const TraceScope&) = delete;

  /// The innermost, or null.
  static TraceScope* current() { return current_; }
  /// 0 outside any trace.
  static std::uint64_t current_id() { return current_ != nullptr ? current_->id : 0; }

  const std::uint64_t id = ++count_;
  /// Whether the function itself has read or written elements that are older than the trace.
  bool has_side_effects = false;

 private:
  static inline std::atomic<std::uint64_t> count_ = 0;
  static inline thread_local TraceScope* current_ = nullptr;
  TraceScope* enclosing_ = std::exchange(current_, this);
};

}  // namespace fusewise
