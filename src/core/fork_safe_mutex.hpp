#pragma once

#include <pthread.h>

#include <atomic>
#include <memory>
#include <mutex>

namespace fusewise {

/// The one mutex of `Owner`. `fork` waits for it, so a child never finds it held by a thread that
/// it lacks. Take no other such mutex while holding it.
template <class Owner, class Mutex = std::mutex>
Mutex& fork_safe_mutex() {
  static Mutex mutex;
  [[maybe_unused]] static const int registered = pthread_atfork(
      [] { mutex.lock(); }, [] { mutex.unlock(); }, [] { std::construct_at(&mutex); });
  return mutex;
}

/// A mutex that a forked child finds unlocked, for what the child will overwrite anyway.
class ResetByFork {
 public:
  void lock() {
    if (generation_ != forks()) {
      const std::scoped_lock lock(fork_safe_mutex<ResetByFork>());
      if (generation_ != forks()) std::construct_at(&mutex_);
      generation_ = forks();
    }
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }

 private:
  static int forks() {
    static int count = 0;
    [[maybe_unused]] static const int registered =
        pthread_atfork(nullptr, nullptr, [] { ++count; });
    return count;
  }

  std::mutex mutex_;
  std::atomic<int> generation_ = forks();
};

}  // namespace fusewise
