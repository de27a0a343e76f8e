#pragma once

#include <pthread.h>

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

}  // namespace fusewise
