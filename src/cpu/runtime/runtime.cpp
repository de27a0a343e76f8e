// Host memory. The system returns large blocks to the kernel when they are freed, and faulting them
// in again takes longer than filling them, so the pool keeps some.

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "core/fork_safe_mutex.hpp"
#include "core/layout.hpp"
#include "cpu/backend.hpp"
#include "cpu/runtime/runs.hpp"
#include "cpu/runtime/target.hpp"
#include "cpu/runtime/threads.hpp"

namespace fusewise::host {
namespace {

constexpr std::size_t min_pooled_bytes = 64 << 10;
constexpr std::size_t huge_page_bytes = 2 << 20;
constexpr std::size_t max_idle_blocks = 256;

/// Rounds up by at most an eighth, so that similar sizes share blocks.
std::size_t size_class(std::size_t bytes) {
  const std::size_t grain = std::bit_floor(bytes) / 8;
  return (bytes + grain - 1) / grain * grain;
}

std::size_t max_idle_bytes() {
  static const auto physical = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * getpagesize());
  return std::min<std::size_t>(physical / 8, std::size_t{4} << 30);
}

void* allocate_aligned(std::size_t bytes) {
  void* block = nullptr;
  const bool is_huge = bytes >= 2 * huge_page_bytes;
  if (posix_memalign(&block, is_huge ? huge_page_bytes : line_bytes, bytes) != 0) return nullptr;
  if (is_huge) madvise(block, bytes, MADV_HUGEPAGE);
  return block;
}

/// Several times as fast as `posix_memalign`. The byte before the block says where malloc's begins.
void* allocate_small(std::size_t bytes) {
  auto* start = static_cast<std::uint8_t*>(std::malloc(bytes + line_bytes));
  if (start == nullptr) return nullptr;
  const std::size_t gap = line_bytes - reinterpret_cast<std::uintptr_t>(start) % line_bytes;
  start[gap - 1] = static_cast<std::uint8_t>(gap);
  return start + gap;
}

void free_small(std::byte* block) { std::free(block - static_cast<std::size_t>(block[-1])); }

class CpuRuntime final : public Runtime {
 public:
  CpuRuntime() : Runtime(cpu()) {}

  std::string describe() const override {
    return fmt::format("{}, {} thread{}", target().name, thread_count(),
                       thread_count() == 1 ? "" : "s");
  }

  void trim() override {
    const std::scoped_lock lock(fork_safe_mutex<CpuRuntime>());
    while (!idle_.empty()) free_oldest();
  }

  bool submit(Stream /*stream*/, std::span<Storage* const> /*used*/,
              const std::function<void()>& enqueue) override {
    enqueue();
    return false;
  }

  void synchronize(Stream /*stream*/) override {}

  void copy(void* to, const void* from, std::size_t bytes, Stream /*stream*/) override {
    std::memcpy(to, from, bytes);
  }

 private:
  struct Block {
    void* base;
    std::size_t bytes;
  };

  void* allocate_pooled(std::size_t bytes, Stream /*stream*/) override {
    if (bytes < min_pooled_bytes) return allocate_small(bytes);
    bytes = size_class(bytes);
    if (void* block = take_idle(bytes)) return block;
    if (void* block = allocate_aligned(bytes)) return block;
    trim();
    return allocate_aligned(bytes);
  }

  void* take_idle(std::size_t bytes) {
    const std::scoped_lock lock(fork_safe_mutex<CpuRuntime>());
    const auto latest = std::ranges::find(idle_.rbegin(), idle_.rend(), bytes, &Block::bytes);
    if (latest == idle_.rend()) return nullptr;
    void* block = latest->base;
    idle_.erase(std::prev(latest.base()));
    idle_bytes_ -= bytes;
    return block;
  }

  void release(Memory memory) noexcept override {
    if (memory.bytes == 0 || memory.base == nullptr) return;
    if (memory.allocator) {
      memory.allocator->deallocate(memory.base, memory.bytes, {});
    } else if (memory.bytes < min_pooled_bytes) {
      free_small(memory.base);
    } else {
      const std::scoped_lock lock(fork_safe_mutex<CpuRuntime>());
      idle_.push_back({memory.base, size_class(memory.bytes)});
      idle_bytes_ += idle_.back().bytes;
      while (idle_bytes_ > max_idle_bytes() || idle_.size() > max_idle_blocks) free_oldest();
    }
  }

  void free_oldest() {
    std::free(idle_.front().base);
    idle_bytes_ -= idle_.front().bytes;
    idle_.erase(idle_.begin());
  }

  std::vector<Block> idle_;
  std::size_t idle_bytes_ = 0;
};

}  // namespace

Runtime& runtime() {
  static auto& instance = *new CpuRuntime;
  return instance;
}

}  // namespace fusewise::host
