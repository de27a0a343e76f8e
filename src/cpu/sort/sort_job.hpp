#pragma once

#include "cpu/runtime/thread_buffer.hpp"
#include "cpu/runtime/threads.hpp"
#include "cpu/sort/sort_kernels.hpp"

namespace fusewise::host {

/// One launch of a sort.
struct SortJob {
  /// The keys that a prologue computes at a time, so that they stay in L1.
  static constexpr std::int64_t chunk_length = 4096;
  /// The most that one thread sorts whole.
  static constexpr std::int64_t max_cached_length = 1 << 18;

  kernel::SortLoop parts;
  const SortKernels& kernels;
  const MachineCode& code;
  std::span<const std::uint64_t> words;
  int threads;

  SortKernels::Runner runner() const { return {kernels, code, words}; }
  bool has_values() const { return parts.sort.values != kernel::Sort::Values::none; }
  bool computes_values() const { return parts.sort.values == kernel::Sort::Values::computed; }
};

/// Calls `work(begin, end)` on ranges that cover [0, count).
template <class Work>
void share_among(std::int64_t threads, std::int64_t count, const Work& work) {
  threads = std::min(threads, count);
  threads <= 1 ? work(0, count)
               : run_in_parallel(count, static_cast<int>(threads), std::cref(work));
}

/// Hands out parts of some memory, each on whole cache lines.
class BumpAllocator {
 public:
  explicit BumpAllocator(std::uintptr_t address) : next_(address) {}

  template <class T>
  T* take(std::int64_t count) {
    return reinterpret_cast<T*>(
        std::exchange(next_, next_ + round_up(count * std::int64_t{sizeof(T)}, line_bytes)));
  }
  template <class Key, class Value>
  Pairs<Key, Value> take_pairs(std::int64_t count, bool has_values = true) {
    return {take<Key>(count), has_values ? take<Value>(count) : nullptr};
  }

  std::uintptr_t address() const { return next_; }

  /// Calls `lay_out(allocator)` to learn how much it takes, and again with this thread's buffer.
  template <class LayOut>
  static auto in_thread_buffer(const LayOut& lay_out) {
    BumpAllocator measuring(0);
    lay_out(measuring);
    BumpAllocator real(ThreadBuffer::of_task(static_cast<std::int64_t>(measuring.next_)));
    return lay_out(real);
  }

 private:
  std::uintptr_t next_;
};

}  // namespace fusewise::host
