#include "cuda/runtime/pool.hpp"

#include <algorithm>

namespace fusewise::gpu {
namespace {

constexpr std::size_t max_idle_blocks = 64;

/// Kernels may touch the whole word that holds a narrow element, so blocks end on one.
std::size_t block_size(std::size_t bytes) {
  constexpr std::size_t grain = 256;
  return (bytes + grain - 1) / grain * grain;
}

}  // namespace

Pool::Pool(const Gpu& gpu, Streams& streams)
    : streams_(streams),
      max_idle_bytes_(gpu.memory_bytes / 128),
      max_retained_bytes_(gpu.memory_bytes / 32) {
  if (!gpu.has_memory_pools) return;
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = gpu.index;
  check(driver().cuMemPoolCreate(&pool_, &properties), "create a memory pool");
}

// At each synchronisation the driver shrinks a pool to this size, which counts the memory in use.
void Pool::set_release_threshold() {
  cuuint64_t kept = held_bytes_ + max_retained_bytes_;
  if (pool_ != nullptr)
    driver().cuMemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept);
}

void* Pool::allocate(std::size_t bytes, CUstream stream) {
  bytes = block_size(bytes);
  // A capture would record the allocation instead of making it.
  if (Streams::is_capturing(stream)) {
    const RelaxedCaptureScope relaxed;
    void* block = allocate_from_driver(bytes, streams_.idle_stream());
    check(driver().cuStreamSynchronize(streams_.idle_stream()), "allocate memory");
    return block;
  }

  const Mark& mark = streams_.mark_of(stream);
  const auto latest = std::ranges::find_if(idle_.rbegin(), idle_.rend(), [&](const Block& block) {
    return block.bytes == bytes && block.last_stream == mark;
  });
  if (latest != idle_.rend()) {
    void* block = latest->base;
    idle_.erase(std::prev(latest.base()));
    idle_bytes_ -= bytes;
    return block;
  }
  const RelaxedCaptureScope relaxed;
  return_idle_blocks(stream, mark);
  return allocate_from_driver(bytes, stream);
}

void* Pool::allocate_from_driver(std::size_t bytes, CUstream stream) {
  CUdeviceptr block = 0;
  const CUresult result = pool_ != nullptr
                              ? driver().cuMemAllocFromPoolAsync(&block, bytes, pool_, stream)
                              : driver().cuMemAlloc(&block, bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
  check(result, "allocate memory");
  held_bytes_ += bytes;
  set_release_threshold();
  return reinterpret_cast<void*>(block);  // NOLINT(performance-no-int-to-ptr)
}

void Pool::free(void* base, std::size_t bytes, Mark last_stream) {
  idle_.push_back({base, block_size(bytes), std::move(last_stream)});
  idle_bytes_ += idle_.back().bytes;
  if (idle_.size() <= max_idle_blocks && idle_bytes_ <= max_idle_bytes_) return;
  const RelaxedCaptureScope relaxed;
  return_idle_blocks(nullptr, streams_.mark_of(nullptr));
}

void Pool::return_idle_blocks(CUstream stream, const Mark& mark) {
  bool may_release = false;
  std::erase_if(idle_, [&](const Block& block) {
    if (streams_.is_blocked(block.last_stream)) return false;
    const auto address = reinterpret_cast<CUdeviceptr>(block.base);
    // A large block that nothing uses goes back to the system now, not at some synchronisation.
    const bool is_finished =
        block.bytes > max_idle_bytes_ && block.last_stream && streams_.is_done(block.last_stream);
    CUstream after = is_finished                 ? streams_.idle_stream()
                     : block.last_stream == mark ? stream
                                                 : streams_.stream_after(block.last_stream);
    if (pool_ != nullptr) {
      driver().cuMemFreeAsync(address, after);
    } else {
      driver().cuStreamSynchronize(after);
      driver().cuMemFree(address);
    }
    may_release = may_release || is_finished;
    idle_bytes_ -= block.bytes;
    held_bytes_ -= block.bytes;
    return true;
  });
  set_release_threshold();
  if (may_release) driver().cuStreamSynchronize(streams_.idle_stream());
}

void Pool::trim() {
  return_idle_blocks(nullptr, streams_.mark_of(nullptr));
  // The driver releases a block only once the host has seen its last use finish.
  for (CUstream stream : {CUstream{nullptr}, streams_.side_stream()}) {
    check(driver().cuStreamSynchronize(stream), "trim the memory pool");
  }
  if (pool_ != nullptr) check(driver().cuMemPoolTrimTo(pool_, 0), "trim the memory pool");
}

}  // namespace fusewise::gpu
