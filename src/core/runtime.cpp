#include "core/runtime.hpp"

#include <array>
#include <ostream>
#include <utility>

#include "core/fail.hpp"
#include "core/fork_safe_mutex.hpp"

namespace fusewise {
namespace {

/// By the GPU's index.
thread_local std::array<Stream, 256> thread_streams;
thread_local std::span<const Stream> thread_lender_streams;

bool has_streams(Device device) {
  return device.type == DeviceType::cuda &&
         static_cast<std::size_t>(device.index) < thread_streams.size();
}

}  // namespace

Storage::~Storage() {
  runtime_.in_use_ -= memory_.bytes;
  runtime_.release(std::move(memory_));
}

std::shared_ptr<Storage> Runtime::allocate(std::size_t bytes, Stream stream) {
  auto storage = std::make_shared<Storage>(*this, Memory{});
  if (bytes == 0) return storage;

  // The storage holds the reservation from here on, so that any failure returns it.
  Memory& memory = storage->memory();
  memory.bytes = bytes;
  if (const std::size_t total = in_use_ += bytes; total > limit_) {
    fail<MemoryError>(
        "cannot allocate {} bytes on {}: {} are in use and the limit is {}. Free some tensors, or "
        "raise it with set_memory_limit.",
        bytes, to_string(device_), total - bytes, limit_.load());
  }
  {
    const std::scoped_lock lock(fork_safe_mutex<Runtime>());
    memory.allocator = allocator_;
  }
  memory.base = static_cast<std::byte*>(memory.allocator ? memory.allocator->allocate(bytes, stream)
                                                         : allocate_pooled(bytes, stream));
  if (memory.base == nullptr) {
    fail<MemoryError>("out of memory on {}: cannot allocate {} bytes, with {} in use.",
                      to_string(device_), bytes, in_use_ - bytes);
  }
  if (submit(stream, std::array{storage.get()}, [] {})) keep_for_replays(stream, storage);
  return storage;
}

void Runtime::check_may_wait(Stream stream) {
  if (!is_capturing(stream)) return;
  fail<Error>("a copy between {} and the host must wait, and a graph capture cannot. Do it before.",
              to_string(device_));
}

void Runtime::set_allocator(std::shared_ptr<Allocator> allocator) {
  const std::scoped_lock lock(fork_safe_mutex<Runtime>());
  allocator_.swap(allocator);
}

void set_allocator(Device device, std::shared_ptr<Allocator> allocator) {
  runtime_of(device).set_allocator(std::move(allocator));
}

void trim_memory(Device device) { runtime_of(device).trim(); }
void set_memory_limit(Device device, std::size_t bytes) { runtime_of(device).set_limit(bytes); }
std::size_t memory_in_use(Device device) { return runtime_of(device).bytes_in_use(); }

Stream current_stream(std::optional<Device> device) {
  const Device gpu = device ? *device : cuda();
  return has_streams(gpu) ? thread_streams[gpu.index] : Stream();
}

void set_current_stream(Stream stream, std::optional<Device> device) {
  if (!device && stream == Stream()) return thread_streams.fill(stream);
  const Device gpu = device ? *device : device_of(stream);
  if (has_streams(gpu)) thread_streams[gpu.index] = stream;
}

detail::LenderStreams::LenderStreams(std::span<const Stream> streams)
    : enclosing_(std::exchange(thread_lender_streams, streams)) {}
detail::LenderStreams::~LenderStreams() { thread_lender_streams = enclosing_; }

std::span<const Stream> lender_streams() { return thread_lender_streams; }

void synchronize(Device device, std::optional<Stream> stream) {
  runtime_of(device).synchronize(resolve(stream, device));
}

std::string device_name(Device device) { return runtime_of(device).describe(); }

std::string to_string(Device device) {
  return device.type == DeviceType::cpu ? "cpu" : fmt::format("cuda:{}", device.index);
}

std::ostream& operator<<(std::ostream& stream, Device device) {
  return stream << to_string(device);
}

}  // namespace fusewise
