#pragma once

#include <cstdint>
#include <fusewise/export.hpp>
#include <iosfwd>
#include <optional>
#include <string>

namespace fusewise {

enum class DeviceType : std::uint8_t { cpu, cuda };

struct Device {
  DeviceType type = DeviceType::cpu;
  int index = 0;

  friend bool operator==(Device, Device) = default;
};

constexpr Device cpu() { return {}; }

/// Names an NVIDIA GPU. Using one that is not there throws an `Error` that says what is missing.
constexpr Device cuda(int index) { return {DeviceType::cuda, index}; }
/// The GPU that is current on this thread, as `cudaSetDevice` sets it, or else GPU 0.
FUSEWISE_API Device cuda();

/// 0 without a GPU, without its driver, or in a CPU-only build.
FUSEWISE_API int cuda_device_count();

/// `cpu` or `cuda:0`.
FUSEWISE_API std::string to_string(Device device);
FUSEWISE_API std::ostream& operator<<(std::ostream& stream, Device device);

/// The GPU's product name, or the CPU's instruction set and thread count.
FUSEWISE_API std::string device_name(Device device);

/// A queue of GPU work that the caller owns. Work on the CPU ignores it and is done on return.
class Stream {
 public:
  /// CUDA's legacy default stream.
  constexpr Stream() = default;
  /// From a `cudaStream_t` or a `CUstream`.
  constexpr Stream(void* handle) : handle_(handle) {}
  /// The address of a handle is no handle.
  template <class T>
  Stream(T* const* handle) = delete;

  constexpr void* handle() const { return handle_; }
  friend bool operator==(Stream, Stream) = default;

 private:
  void* handle_ = nullptr;
};

/// The stream of this thread's calls on a GPU, by default the current GPU, that name none. At first
/// it is the default stream.
FUSEWISE_API Stream current_stream(std::optional<Device> device = {});
/// Without `device` it is for the stream's own GPU, and the default stream is for all of them.
FUSEWISE_API void set_current_stream(Stream stream, std::optional<Device> device = {});

/// Blocks until the work queued on a stream of `device` is done.
FUSEWISE_API void synchronize(Device device, std::optional<Stream> stream = {});

}  // namespace fusewise
