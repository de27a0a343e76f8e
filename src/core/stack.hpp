#pragma once

#include <functional>

namespace fusewise {

/// Whether this thread has enough stack left for the planner, the compilers and the libraries.
bool has_deep_stack();
void call_on_new_stack(const std::function<void()>& work);

/// Calls `work` on this thread, and on a stack of its own if the thread's is too small.
void with_deep_stack(const auto& work) {
  if (has_deep_stack()) return work();
  call_on_new_stack(std::cref(work));
}

}  // namespace fusewise
