#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>

namespace fusewise {

/// While it lives, `poll_interrupts` on this thread calls the interrupt handler every so often.
/// Once that has thrown, it throws on the threads that help as well.
class Interruptible {
 public:
  /// `may_stop` is asked only when the handler is due.
  explicit Interruptible(std::function<bool()> may_stop = {});
  ~Interruptible() = default;
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;

  /// Null if there is none.
  static const Interruptible* current();
  /// How many calls of the handler this thread is in. A handler may run kernels of its own.
  static std::size_t handler_depth();

  /// Makes this thread a helper of `work`, which may be null, while it lives.
  class Helper {
   public:
    explicit Helper(const Interruptible* work);
    ~Helper();
    Helper(const Helper&) = delete;
    Helper& operator=(const Helper&) = delete;

   private:
    const Interruptible* enclosing_;
  };

 private:
  friend void poll_interrupts();

  std::function<bool()> may_stop_;
  const void* thread_;
  Helper own_thread_{this};
  mutable std::chrono::nanoseconds due_{};
  mutable std::exception_ptr cause_;
  mutable std::atomic<bool> has_stopped_ = false;
};

void poll_interrupts();

}  // namespace fusewise
