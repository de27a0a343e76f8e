#include "cuda/runtime/driver.hpp"

#include <unistd.h>

#include <array>
#include <climits>
#include <map>
#include <memory>
#include <mutex>

#include "core/stack.hpp"
#include "cuda/backend.hpp"

namespace fusewise::gpu {
namespace {

constexpr const char* driver_name = "libcuda.so.1";

std::string explain_result(const Driver& api, CUresult result) {
  const char *name = "an unknown error", *meaning = "";
  api.cuGetErrorName(result, &name);
  api.cuGetErrorString(result, &meaning);
  return fmt::format("{} ({})", name != nullptr ? name : "?", meaning != nullptr ? meaning : "?");
}

/// The process that started the driver. It refuses every call from a forked copy of that process.
pid_t driver_process = 0;

[[noreturn]] void fail_after_fork() {
  fail<Error>(
      "cuda: this process was forked from one that had started CUDA, so it cannot use a GPU. Fork "
      "before the first use, or start a new process (in Python, with the 'spawn' method).");
}

Driver open_driver() {
  void* library = dlopen(driver_name, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail<Error>("cuda: NVIDIA's driver is missing ({}). Install it, or use the CPU.", dlerror());
  }
  const Driver api{library};
  if (const CUresult result = api.cuInit(0); result != CUDA_SUCCESS) {
    fail<Error>("cuda: NVIDIA's driver found no usable GPU: {}.{}", explain_result(api, result),
                result == CUDA_ERROR_NOT_INITIALIZED
                    ? " A process that was forked from one that had started CUDA cannot use it."
                    : "");
  }
  driver_process = getpid();
  return api;
}

int attribute_of(CUdevice device, CUdevice_attribute which) {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, which, device), "open the GPU");
  return value;
}

int architecture_of(CUdevice device) {
  return 10 * attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
         attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

Gpu describe_gpu(int index) {
  const Driver& api = driver();
  if (const int count = device_count(); index < 0 || index >= count) {
    fail<Error>("cuda:{}: there is no such GPU; this machine has {}.", index, count);
  }
  CUdevice device = 0;
  std::array<char, 256> name{};
  CUcontext context = nullptr;
  const char* action = "open the GPU";
  check(api.cuDeviceGet(&device, index), action);
  check(api.cuDeviceGetName(name.data(), name.size(), device), action);
  const auto attribute = [&](CUdevice_attribute which) { return attribute_of(device, which); };
  const Chip chip{architecture_of(device), attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                  attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)};
  if (chip.architecture < volta) {
    fail<Error>("cuda:{}: the {} has compute capability {}.{}, and fusewise needs 7.0 or later.",
                index, name.data(), chip.architecture / 10, chip.architecture % 10);
  }
  std::size_t bytes = 0;
  check(api.cuDeviceTotalMem(&bytes, device), action);
  check(api.cuDevicePrimaryCtxRetain(&context, device), action);
  return {index, context, name.data(),
          chip,  bytes,   attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0};
}

}  // namespace

const Driver& driver() {
  static const Driver api = [] {
    std::optional<Driver> opened;
    with_deep_stack([&] { opened.emplace(open_driver()); });
    return *opened;
  }();
  return api;
}

void fail_in_driver(CUresult result, const char* action) {
  if (getpid() != driver_process) fail_after_fork();
  const std::string message =
      fmt::format("cuda: could not {}: {}.", action, explain_result(driver(), result));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw MemoryError(message);
  throw Error(message);
}

int device_count() {
  static const int count = [] {
    int found = 0;
    try {
      check(driver().cuDeviceGetCount(&found), "count the GPUs");
    } catch (const Error&) {
      return 0;
    }
    return found;
  }();
  return count;
}

int current_index() {
  // Naming a GPU must not start CUDA, or the process could no longer fork.
  const std::unique_ptr<void, int (*)(void*)> library(dlopen(driver_name, RTLD_NOW | RTLD_NOLOAD),
                                                      dlclose);
  CUcontext context = nullptr;
  CUdevice device = 0;
  if (library)
    find_function<decltype(&cuCtxGetCurrent)>(library.get(), "cuCtxGetCurrent")(&context);
  if (context != nullptr)
    find_function<decltype(&cuCtxGetDevice)>(library.get(), "cuCtxGetDevice")(&device);
  return device;
}

int index_of(Stream stream) {
  auto* const handle = static_cast<CUstream>(stream.handle());
  if (device_count() < 2) return 0;
  if (handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) return current_index();
  const char* action = "find the stream's GPU";
  CUcontext context = nullptr;
  check(driver().cuStreamGetCtx(handle, &context), action);
  check(driver().cuCtxPushCurrent(context), action);
  const int index = current_index();
  check(driver().cuCtxPopCurrent(&context), action);
  return index;
}

const Gpu& open_gpu(int index) {
  static std::mutex mutex;
  static auto& gpus = *new std::map<int, Gpu>;
  const std::scoped_lock lock(mutex);
  const auto found = gpus.find(index);
  return found != gpus.end() ? found->second
                             : gpus.emplace(index, describe_gpu(index)).first->second;
}

int oldest_architecture() {
  int oldest = INT_MAX;
  for (int index = 0; index < device_count(); ++index) {
    if (const int architecture = architecture_of(index); architecture >= volta)
      oldest = std::min(oldest, architecture);
  }
  return oldest;
}

// Failures here show in the calls that follow, and destructors must be able to use it.
ContextScope::ContextScope(const Gpu& gpu) {
  CUcontext current = nullptr;
  api_.cuCtxGetCurrent(&current);
  pushed_ = current != gpu.context && api_.cuCtxPushCurrent(gpu.context) == CUDA_SUCCESS;
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  if (pushed_) api_.cuCtxPopCurrent(&popped);
}

}  // namespace fusewise::gpu
