#include "cpu/runtime/threads.hpp"

#include <oneapi/tbb/info.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <string_view>

#include "core/fail.hpp"
#include "core/float_mode.hpp"
#include "core/interrupts.hpp"
#include "cpu/runtime/cpu_quota.hpp"
#include "cpu/runtime/team.hpp"

namespace fusewise::host {
namespace {

/// Work, counted as bytes moved, that pays for waking a thread.
constexpr std::int64_t work_per_thread = 256 << 10;

int read_thread_count() {
  const int cores = tbb::info::default_concurrency();
  const char* variable = std::getenv("FUSEWISE_THREADS");
  const std::string_view text = variable != nullptr ? variable : "";
  if (text.empty()) return std::min(cores, cores_in_quota().value_or(cores));
  int count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  if (error != std::errc() || end != text.end() || count < 1) {
    fail<ValueError>("FUSEWISE_THREADS is '{}'. Set it to a whole number of 1 or more.", text);
  }
  return std::min(count, cores);
}

}  // namespace

int thread_count() {
  static const int count = read_thread_count();
  return count;
}

int choose_threads(const kernel::Loop& loop, std::int64_t slow_operands) {
  const std::int64_t work =
      loop.bytes() + std::min(loop.size(), max_size >> 12) * (loop.cost + 8 * slow_operands);
  return static_cast<int>(std::clamp<std::int64_t>(work / work_per_thread, 1, thread_count()));
}

void run_in_parallel(std::int64_t count, int threads,
                     const std::function<void(std::int64_t, std::int64_t)>& work) {
  const Interruptible* const caller = Interruptible::current();
  const auto run_share = [&](int share) {
    const Interruptible::Helper helper(caller);
    const DefaultFloatMode mode;
    work(count * share / threads, count * (share + 1) / threads);
  };
  run_shares(threads, std::cref(run_share));
}

}  // namespace fusewise::host
