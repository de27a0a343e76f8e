// A GPU's memory and streams: what waits for what, and when the caller's memory may be let go.

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>

#include "core/stack.hpp"
#include "cuda/backend.hpp"
#include "cuda/runtime/pool.hpp"

namespace fusewise::gpu {
namespace {

using Owner = std::shared_ptr<const void>;

class CudaRuntime final : public Runtime {
 public:
  explicit CudaRuntime(const Gpu& gpu)
      : Runtime(cuda(gpu.index)),
        gpu_(gpu),
        pool_(gpu, streams_),
        fault_(new(allocate_pinned(sizeof(Fault))) Fault) {}

  std::string describe() const override { return gpu_.name; }

  void trim() override {
    const ContextScope scope(gpu_);
    drop_finished();
    const std::scoped_lock lock(mutex_);
    pool_.trim();
  }

  bool submit(Stream stream, std::span<Storage* const> used,
              const std::function<void()>& enqueue) override {
    const ContextScope scope(gpu_);
    CUstream handle = handle_of(stream);
    if (Streams::is_capturing(handle)) {
      enqueue();
      return true;
    }
    raise_any_fault();
    if (has_pending_releases_) drop_finished();

    // Held throughout, so that a stream's mark never precedes work that a storage counts on.
    const std::scoped_lock lock(mutex_);
    const std::vector<CUstream> others = other_libraries_streams(handle, used);
    for (CUstream other : others) streams_.wait(handle, streams_.mark_now(other));
    const Mark& mark = streams_.mark_of(handle);
    for (Storage* storage : used) {
      Mark& last = storage->memory().last_stream;
      if (last == mark) continue;
      if (last) streams_.wait(handle, last);
      last = mark;
    }
    enqueue();
    streams_.advance(mark, handle);
    for (CUstream other : others) streams_.wait(other, mark);
    return false;
  }

  void synchronize(Stream stream) override {
    const ContextScope scope(gpu_);
    check(driver().cuStreamSynchronize(handle_of(stream)), "finish the queued work");
    if (has_pending_releases_) drop_finished();
    raise_any_fault();
  }

  Fault* fault_record() override { return fault_; }

  std::shared_ptr<void> staging_buffer(std::size_t bytes) override {
    const ContextScope scope(gpu_);
    return {allocate_pinned(bytes), [this](void* buffer) {
              const ContextScope freeing(gpu_);
              driver().cuMemFreeHost(buffer);
            }};
  }

  void add_consumer(Storage& storage, Stream stream) override {
    const std::scoped_lock lock(mutex_);
    storage.memory().consumers.push_back(stream);
  }

  void remove_consumer(const std::shared_ptr<Storage>& storage,
                       std::optional<Stream> stream) noexcept override {
    try {
      const ContextScope scope(gpu_);
      const RelaxedCaptureScope relaxed;
      const std::scoped_lock lock(mutex_);
      if (!stream) {
        // The wait is for our next call, since here it could invalidate a graph capture.
        used_on_unknown_streams_.push_back(storage);
        has_pending_releases_ = true;
        return;
      }
      Memory& memory = storage->memory();
      memory.consumers.erase(std::ranges::find(memory.consumers, *stream));
      CUstream handle = handle_of(*stream);
      if (streams_.would_break_capture(handle)) return;
      if (memory.last_stream && memory.last_stream != streams_.mark_of(handle))
        streams_.wait(handle, memory.last_stream);
      memory.last_stream = streams_.mark_now(handle);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The driver has shut down or the context is lost, and no work is using the memory.
    }
  }

  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override {
    const ContextScope scope(gpu_);
    check(driver().cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(to),
                                 reinterpret_cast<CUdeviceptr>(from), bytes, handle_of(stream)),
          "copy memory");
  }

  bool is_capturing(Stream stream) override {
    const ContextScope scope(gpu_);
    return Streams::is_capturing(handle_of(stream));
  }

  void keep_for_replays(Stream stream, const Owner& object) override {
    const ContextScope scope(gpu_);
    const char* action = "attach to the captured graph";
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUgraph graph = nullptr;
    check(driver().capture_info(handle_of(stream), &status, nullptr, &graph, nullptr, nullptr),
          action);
    CUuserObject handle = nullptr;
    check(driver().cuUserObjectCreate(&handle, new GraphReference{this, object},
                                      &on_graph_destroyed, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
          action);
    check(driver().cuGraphRetainUserObject(graph, handle, 1, CU_GRAPH_USER_OBJECT_MOVE), action);
  }

 private:
  struct GraphReference {
    CudaRuntime* runtime;
    Owner object;
  };

  /// The caller's memory, which no tensor uses any more but queued work may.
  struct PendingRelease {
    Memory memory;
    /// An event after that work. Its last stream's mark would not do, since on a busy stream that
    /// keeps moving.
    std::unique_ptr<StreamMark> finish = {};
  };

  /// The driver calls this on a thread that may not call the driver.
  static void on_graph_destroyed(void* pointer) {
    const std::unique_ptr<GraphReference> reference(static_cast<GraphReference*>(pointer));
    const std::scoped_lock lock(reference->runtime->references_mutex_);
    reference->runtime->dropped_references_.push_back(std::move(reference->object));
    reference->runtime->has_pending_releases_ = true;
  }

  /// Kernels reach it at the host's address.
  static void* allocate_pinned(std::size_t bytes) {
    void* block = nullptr;
    check(driver().cuMemHostAlloc(&block, bytes,
                                  CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
          "allocate pinned memory");
    return block;
  }

  void raise_any_fault() {
    if (std::atomic_ref(fault_->extent).load(std::memory_order_relaxed) == 0) return;
    // Kernels that are still running would report the same mistake again.
    check(driver().cuCtxSynchronize(), "finish the queued work");
    std::unique_lock lock(mutex_);
    const Fault fault = std::exchange(*fault_, {});
    lock.unlock();
    if (fault.extent != 0)
      fault.raise(fmt::format(", in a kernel that has run on {}", to_string(device())).c_str());
  }

  /// Those on which other libraries may be using any of `used`.
  std::vector<CUstream> other_libraries_streams(CUstream own,
                                                std::span<Storage* const> used) const {
    std::vector<CUstream> found;
    const auto add = [&](Stream stream) {
      CUstream other = handle_of(stream);
      if (other == own || std::ranges::find(found, other) != found.end()) return;
      if (!streams_.would_break_capture(other)) found.push_back(other);
    };
    for (Storage* storage : used) {
      std::ranges::for_each(storage->memory().consumers, add);
      if (storage->memory().is_imported) std::ranges::for_each(lender_streams(), add);
    }
    return found;
  }

  void* allocate_pooled(std::size_t bytes, Stream stream) override {
    const ContextScope scope(gpu_);
    const std::scoped_lock lock(mutex_);
    return pool_.allocate(bytes, handle_of(stream));
  }

  void release(Memory memory) noexcept override {
    if (memory.base == nullptr || (memory.bytes == 0 && !(memory.owner && memory.last_stream)))
      return;
    try {
      const ContextScope scope(gpu_);
      if (memory.bytes != 0 && !memory.allocator) {
        const std::scoped_lock lock(mutex_);
        pool_.free(memory.base, memory.bytes, std::move(memory.last_stream));
      } else {
        release_to_caller({std::move(memory)});
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The driver has shut down or the context is lost, and no work is using the memory.
    }
  }

  // Owners and allocators are the caller's code, which may call us: they run outside the lock.
  void release_to_caller(PendingRelease pending) {
    const Memory& memory = pending.memory;
    std::unique_lock lock(mutex_);
    std::optional<RelaxedCaptureScope> relaxed(std::in_place);
    const bool is_blocked = streams_.is_blocked(memory.last_stream);
    if (memory.allocator && !is_blocked) {
      CUstream stream = streams_.stream_after(memory.last_stream);
      relaxed.reset();
      lock.unlock();
      memory.allocator->deallocate(memory.base, memory.bytes, stream);
    } else if (is_blocked || !streams_.is_done(memory.last_stream)) {
      if (!is_blocked) mark_finish(pending);
      pending_releases_.push_back(std::move(pending));
      has_pending_releases_ = true;
    }
  }

  void mark_finish(PendingRelease& pending) {
    pending.finish = std::make_unique<StreamMark>();
    check(driver().cuEventRecord(pending.finish->event,
                                 streams_.stream_after(pending.memory.last_stream)),
          "record an event");
  }

  bool has_finished(PendingRelease& pending) {
    if (streams_.is_blocked(pending.memory.last_stream)) return false;
    if (streams_.is_done(pending.memory.last_stream)) return true;
    if (!pending.finish) mark_finish(pending);
    return driver().cuEventQuery(pending.finish->event) != CUDA_ERROR_NOT_READY;
  }

  void drop_finished() {
    std::vector<Owner> references, returned;
    std::vector<Memory> finished;
    {
      const std::scoped_lock lock(mutex_, references_mutex_);
      const RelaxedCaptureScope relaxed;
      references.swap(dropped_references_);
      returned.swap(used_on_unknown_streams_);
      if (!returned.empty()) check(driver().cuCtxSynchronize(), "finish the queued work");
      for (; !pending_releases_.empty() && has_finished(pending_releases_.front());
           pending_releases_.pop_front()) {
        finished.push_back(std::move(pending_releases_.front().memory));
      }
      has_pending_releases_ = !pending_releases_.empty();
    }
    for (const Memory& memory : finished) {
      if (memory.allocator) memory.allocator->deallocate(memory.base, memory.bytes, {});
    }
  }

  const Gpu& gpu_;
  std::mutex mutex_;
  Streams streams_;
  Pool pool_;
  Fault* fault_;
  std::deque<PendingRelease> pending_releases_;
  std::vector<Owner> used_on_unknown_streams_;
  std::mutex references_mutex_;
  std::vector<Owner> dropped_references_;
  std::atomic<bool> has_pending_releases_ = false;
};

}  // namespace

Runtime& runtime(int index) {
  static std::mutex mutex;
  static auto& runtimes = *new std::map<int, CudaRuntime>;
  const std::scoped_lock lock(mutex);
  if (const auto found = runtimes.find(index); found != runtimes.end()) return found->second;
  with_deep_stack([&] {
    const Gpu& gpu = open_gpu(index);
    const ContextScope scope(gpu);
    const RelaxedCaptureScope relaxed;
    runtimes.try_emplace(index, gpu);
  });
  return runtimes.at(index);
}

}  // namespace fusewise::gpu
