#include "gil.hpp"

#include <nanobind/nanobind.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <fusewise/detail/interop.hpp>
#include <fusewise/error.hpp>
#include <thread>

namespace fusewise::python {
namespace {

using namespace std::chrono_literals;

/// The calls that are in the library without the GIL: all of them, and this thread's.
std::atomic<int> calls = 0;
thread_local int own_calls = 0;
std::atomic<bool> is_exiting = false;

/// The exit destroys the compilers' globals, which another thread may be using.
void wait_for_calls() {
  is_exiting = true;
  const auto deadline = std::chrono::steady_clock::now() + 10s;
  while (calls > own_calls && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(1ms);
  }
}

void handle_signals() {
  if (gettid() != getpid()) {
    if (is_exiting) throw Error("the interpreter is exiting.");
    return;  // Python handles signals on the main thread alone.
  }
  if (const WithGil gil; gil && PyErr_CheckSignals() != 0) throw nanobind::python_error();
}

}  // namespace

void park() {
  calls -= own_calls;
  while (true) pause();
}

WithoutGil::WithoutGil() {
  ++own_calls, ++calls;
  state_ = PyEval_SaveThread();
}

WithoutGil::~WithoutGil() {
  --own_calls, --calls;
  parking([&] { PyEval_RestoreThread(state_); });
}

WithGil::WithGil() : is_held_(Py_IsInitialized() != 0) {
  if (is_held_) state_ = parking(&PyGILState_Ensure);
}

WithGil::~WithGil() {
  if (is_held_) PyGILState_Release(state_);
}

void watch_signals_and_exit() {
  detail::set_interrupt_handler(handle_signals);
  Py_AtExit(wait_for_calls);
  pthread_atfork(nullptr, nullptr, [] { calls = own_calls; });
}

}  // namespace fusewise::python
