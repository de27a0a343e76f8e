#pragma once

// The GIL, and what happens to other threads when the interpreter exits.
//
// A thread that asks for the GIL during the exit is unwound by `pthread_exit`, which C++ frames
// cannot survive. Such a thread is parked instead, as Python itself does from 3.14 on.

#include <Python.h>
#include <cxxabi.h>

namespace fusewise::python {

/// Blocks this thread until the process ends.
[[noreturn]] void park();

/// Calls `work`, which may release the GIL and take it again.
decltype(auto) parking(const auto& work) {
  try {
    return work();
  } catch (const __cxxabiv1::__forced_unwind&) {
    park();
  }
}

/// Releases the GIL while it lives. The process does not exit meanwhile.
class WithoutGil {
 public:
  WithoutGil();
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_;
};

/// Holds the GIL while it lives, on any thread. It is false once the interpreter is gone.
class WithGil {
 public:
  WithGil();
  ~WithGil();
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;

  explicit operator bool() const { return is_held_; }

 private:
  bool is_held_;
  PyGILState_STATE state_ = PyGILState_UNLOCKED;
};

/// Lets Ctrl-C stop long kernels, and makes the exit wait for threads that are in the library.
void watch_signals_and_exit();

}  // namespace fusewise::python
