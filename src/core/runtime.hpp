#pragma once

#include <atomic>
#include <functional>
#include <fusewise/memory.hpp>
#include <limits>
#include <memory>
#include <span>

namespace fusewise {

class Runtime;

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
  /// The stream of its latest use. The runtime guards it.
  std::shared_ptr<StreamMark> last_stream = {};
};

class Storage {
 public:
  Storage(Runtime& runtime, Memory memory) : runtime_(runtime), memory_(std::move(memory)) {}
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  Runtime& runtime() const { return runtime_; }
  Memory& memory() { return memory_; }

 private:
  Runtime& runtime_;
  Memory memory_;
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

inline Stream resolve(std::optional<Stream> stream) { return stream ? *stream : current_stream(); }

}  // namespace fusewise
