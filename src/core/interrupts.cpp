#include "core/interrupts.hpp"

#include <ctime>
#include <fusewise/detail/interop.hpp>
#include <utility>

namespace fusewise {
namespace {

using namespace std::chrono_literals;

constexpr auto period = 50ms;

std::atomic<void (*)()> handler = nullptr;
thread_local const Interruptible* current_work = nullptr;
thread_local std::size_t depth = 0;

/// A few nanoseconds to read, where `steady_clock` takes tens.
std::chrono::nanoseconds coarse_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1s + now.tv_nsec * 1ns;
}

}  // namespace

void detail::set_interrupt_handler(void (*new_handler)()) { handler = new_handler; }

Interruptible::Interruptible(std::function<bool()> may_stop)
    : may_stop_(std::move(may_stop)), thread_(&depth) {}

const Interruptible* Interruptible::current() { return current_work; }
std::size_t Interruptible::handler_depth() { return depth; }

Interruptible::Helper::Helper(const Interruptible* work)
    : enclosing_(std::exchange(current_work, work)) {}
Interruptible::Helper::~Helper() { current_work = enclosing_; }

void poll_interrupts() {
  const Interruptible* work = current_work;
  if (work == nullptr || handler == nullptr) return;
  if (work->has_stopped_) std::rethrow_exception(work->cause_);
  if (work->thread_ != &depth) return;
  const std::chrono::nanoseconds now = coarse_now();
  if (now < work->due_) return;
  const bool is_first_poll = std::exchange(work->due_, now + period) == 0ns;
  if (is_first_poll || (work->may_stop_ && !work->may_stop_())) return;

  ++depth;
  try {
    handler.load()();
  } catch (...) {
    work->cause_ = std::current_exception();
    work->has_stopped_ = true;
  }
  --depth;
  if (work->has_stopped_) std::rethrow_exception(work->cause_);
}

}  // namespace fusewise
