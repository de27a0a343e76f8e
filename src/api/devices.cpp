// The one place that knows which back ends there are.

#include "core/fail.hpp"
#include "cpu/backend.hpp"
#include "cpu/runtime/threads.hpp"
#include "cuda/backend.hpp"

namespace fusewise {

#ifdef FUSEWISE_HAS_CUDA

int cuda_device_count() { return gpu::device_count(); }
Device cuda() { return cuda(gpu::current_index()); }
Device device_of(Stream stream) { return cuda(gpu::index_of(stream)); }

Runtime& runtime_of(Device device) {
  return device.type == DeviceType::cpu ? host::runtime() : gpu::runtime(device.index);
}

const kernel::Backend& kernel::backend_of(Device device) {
  return device.type == DeviceType::cpu ? host::backend() : gpu::backend(device.index);
}

#else

namespace {

void require_cpu(Device device) {
  if (device.type == DeviceType::cpu) return;
  fail<Error>("{}: this build of fusewise is CPU-only. Rebuild it with the CUDA toolkit installed.",
              to_string(device));
}

}  // namespace

int cuda_device_count() { return 0; }
Device cuda() { return cuda(0); }
Device device_of(Stream /*stream*/) { return cuda(0); }

Runtime& runtime_of(Device device) {
  require_cpu(device);
  return host::runtime();
}

const kernel::Backend& kernel::backend_of(Device device) {
  require_cpu(device);
  return host::backend();
}

#endif

int kernel::host_thread_count() { return host::thread_count(); }

}  // namespace fusewise
