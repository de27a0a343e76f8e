#include "core/runtime.hpp"

#include <ostream>

#include "core/fail.hpp"
#include "core/fork_safe_mutex.hpp"

namespace fusewise {
namespace {

thread_local Stream thread_stream;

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

Stream current_stream() { return thread_stream; }
void set_current_stream(Stream stream) { thread_stream = stream; }

void synchronize(Device device, std::optional<Stream> stream) {
  runtime_of(device).synchronize(resolve(stream));
}

std::string device_name(Device device) { return runtime_of(device).describe(); }

std::string to_string(Device device) {
  return device.type == DeviceType::cpu ? "cpu" : fmt::format("cuda:{}", device.index);
}

std::ostream& operator<<(std::ostream& stream, Device device) {
  return stream << to_string(device);
}

}  // namespace fusewise
