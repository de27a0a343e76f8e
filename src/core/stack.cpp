#include "core/stack.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <exception>
#include <memory>
#include <utility>

#include "core/fail.hpp"

namespace fusewise {
namespace {

constexpr std::size_t needed_bytes = 1 << 20, new_stack_bytes = 8 << 20;

struct Bounds {
  std::uintptr_t lowest = 0;
  std::size_t bytes = 0;
};

Bounds bounds_of_thread() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* lowest = nullptr;
  std::size_t bytes = 0;
  pthread_attr_getstack(&attributes, &lowest, &bytes);
  pthread_attr_destroy(&attributes);
  return {reinterpret_cast<std::uintptr_t>(lowest), bytes};
}

struct Unmap {
  void operator()(void* stack) const { munmap(stack, new_stack_bytes); }
};
using Stack = std::unique_ptr<void, Unmap>;

Stack map_stack() {
  void* stack = mmap(nullptr, new_stack_bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
  if (stack == MAP_FAILED) fail<MemoryError>("out of memory on cpu: no room for a stack.");
  mprotect(stack, getpagesize(), PROT_NONE);
  return Stack(stack);
}

struct Call {
  const std::function<void()>& work;
  std::exception_ptr error = {};
};

thread_local Bounds bounds = bounds_of_thread();
thread_local Call* current_call = nullptr;

// No exception can unwind from one stack to another.
void enter() {
  Call& call = *current_call;
  try {
    call.work();
  } catch (...) {
    call.error = std::current_exception();
  }
}

}  // namespace

// A coroutine's stack is outside the bounds, and of unknown size.
bool has_deep_stack() {
  const std::size_t left =
      reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) - bounds.lowest;
  return left >= needed_bytes && left <= bounds.bytes;
}

void call_on_new_stack(const std::function<void()>& work) {
  thread_local Stack idle;
  Stack stack = idle ? std::move(idle) : map_stack();
  ucontext_t caller{}, callee{};
  getcontext(&callee);
  callee.uc_stack = {.ss_sp = stack.get(), .ss_flags = 0, .ss_size = new_stack_bytes};
  callee.uc_link = &caller;
  makecontext(&callee, enter, 0);

  Call call{work};
  current_call = &call;
  const Bounds own =
      std::exchange(bounds, {reinterpret_cast<std::uintptr_t>(stack.get()), new_stack_bytes});
  swapcontext(&caller, &callee);
  bounds = own;
  current_call = nullptr;
  idle = std::move(stack);
  if (call.error) std::rethrow_exception(call.error);
}

}  // namespace fusewise
