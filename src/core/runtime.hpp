#pragma once

#include <atomic>
#include <functional>
#include <fusewise/detail/interop.hpp>
#include <fusewise/memory.hpp>
#include <limits>
#include <memory>
#include <span>
#include <vector>

#include "core/fault.hpp"
#include "core/trace_scope.hpp"

namespace fusewise {

class Runtime;
struct Lineage;
struct Origin;

/// A back end's record of a stream. It stays usable after the caller destroys the stream.
struct StreamMark;

/// Memory that tensors share, and what must happen when the last of them is gone.
struct Memory {
  std::byte* base = nullptr;
  /// 0 if the memory is the caller's.
  std::size_t bytes = 0;
  /// The caller's allocator, if the block came from it.
  std::shared_ptr<Allocator> allocator = {};
  /// Keeps the caller's memory alive.
  std::shared_ptr<const void> owner = {};
  bool is_imported = false;
  std::shared_ptr<detail::Lender> lender = {};

  // The runtime guards these.

  /// The stream of its latest use.
  std::shared_ptr<StreamMark> last_stream = {};
  /// Those of the other libraries that it is lent to.
  std::vector<Stream> consumers = {};
};

class Storage {
 public:
  Storage(Runtime& runtime, Memory memory) : runtime_(runtime), memory_(std::move(memory)) {}
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  Runtime& runtime() const { return runtime_; }
  Memory& memory() { return memory_; }

  /// Asks the lender, if there is one, and moves the base to where that says the memory is.
  detail::Lender::State follow_lender() {
    if (!memory_.lender) return {};
    const detail::Lender::State state = memory_.lender->state();
    if (state.data != memory_.base) memory_.base = static_cast<std::byte*>(state.data);
    return state;
  }

  /// Whether it was made during the current trace, or there is none.
  bool is_local() const {
    return TraceScope::current() == nullptr || trace_ == TraceScope::current_id();
  }
  /// Its elements are about to be read or written.
  void note_access() const {
    if (!is_local()) TraceScope::current()->has_side_effects = true;
  }

  /// From now on, something may write to it unseen.
  void expose() { is_exposed_.store(true, std::memory_order_relaxed); }
  /// Whether we see every write to it.
  bool is_tracked() const {
    return (memory_.bytes != 0 || memory_.base == nullptr) &&
           !is_exposed_.load(std::memory_order_relaxed);
  }

  /// See `detail::mark_blank`. A write clears it.
  std::atomic<bool> is_blank = false;
  /// Null unless it holds a remembered value, which is never written again.
  std::shared_ptr<const Origin> origin;
  /// Only api/lineage.cpp touches it.
  std::shared_ptr<const Lineage> lineage;
  /// Whether it still holds just the copy that its lineage describes.
  std::atomic<bool> is_copy = false;

 private:
  Runtime& runtime_;
  Memory memory_;
  std::atomic<bool> is_exposed_ = false;
  std::uint64_t trace_ = TraceScope::current_id();
};

/// The memory and streams of one device.
class Runtime {
 public:
  explicit Runtime(Device device) : device_(device) {}
  virtual ~Runtime() = default;

  Device device() const { return device_; }
  virtual std::string describe() const = 0;

  std::shared_ptr<Storage> allocate(std::size_t bytes, Stream stream);
  void set_allocator(std::shared_ptr<Allocator> allocator);
  void set_limit(std::size_t bytes) { limit_ = bytes; }
  std::size_t bytes_in_use() const { return in_use_; }
  virtual void trim() = 0;

  /// Calls `enqueue`, whose work on `stream` then comes after all earlier work on `used`. If the
  /// stream is being captured it orders nothing, and returns true.
  virtual bool submit(Stream stream, std::span<Storage* const> used,
                      const std::function<void()>& enqueue) = 0;
  virtual void synchronize(Stream stream) = 0;

  /// Enqueues a copy between any of this device's memory and the host's.
  virtual void copy(void* to, const void* from, std::size_t bytes, Stream stream) = 0;

  /// Host memory that `copy` is quickest from. Null if the device's memory is the host's.
  virtual std::shared_ptr<void> staging_buffer(std::size_t /*bytes*/) { return nullptr; }

  /// Where kernels report, if they may still be running when `submit` returns. The runtime then
  /// raises the fault itself, from a later `submit` or `synchronize`.
  virtual Fault* fault_record() { return nullptr; }

  /// See `detail::lend`.
  virtual void add_consumer(Storage& /*storage*/, Stream /*stream*/) {}
  virtual void remove_consumer(const std::shared_ptr<Storage>& /*storage*/,
                               std::optional<Stream> /*stream*/) noexcept {}

  /// Throws if `stream` is being captured.
  void check_may_wait(Stream stream);
  /// Whether work on `stream` is being recorded for later replays.
  virtual bool is_capturing(Stream /*stream*/) { return false; }
  /// Keeps `object` alive as long as the graph that is being captured on `stream`.
  virtual void keep_for_replays(Stream /*stream*/, const std::shared_ptr<const void>& /*object*/) {}

 protected:
  /// A block from the built-in pool, or null.
  virtual void* allocate_pooled(std::size_t bytes, Stream stream) = 0;
  /// Hands memory back to the pool, its allocator or its owner, once queued work is done with it.
  virtual void release(Memory memory) noexcept = 0;

 private:
  friend class Storage;

  Device device_;
  std::shared_ptr<Allocator> allocator_;
  std::atomic<std::size_t> in_use_ = 0;
  std::atomic<std::size_t> limit_ = std::numeric_limits<std::size_t>::max();
};

/// Throws, saying what is missing, if the device is not there.
Runtime& runtime_of(Device device);

/// The GPU that a stream other than the default one belongs to.
Device device_of(Stream stream);

/// Those of this thread's `detail::LenderStreams`.
std::span<const Stream> lender_streams();

inline Stream resolve(std::optional<Stream> stream, Device device) {
  return stream ? *stream : current_stream(device);
}

}  // namespace fusewise
