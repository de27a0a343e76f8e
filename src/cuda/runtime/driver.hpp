#pragma once

#include <cuda.h>

#include <string>

#include "cuda/runtime/chip.hpp"
#include "cuda/runtime/library.hpp"

namespace fusewise::gpu {

/// The CUDA driver API, opened at run time so that one binary serves machines without a GPU.
struct Driver {
  void* library;
  FUSEWISE_IMPORT(cuCtxGetCurrent);
  FUSEWISE_IMPORT(cuCtxPopCurrent);
  FUSEWISE_IMPORT(cuCtxPushCurrent);
  FUSEWISE_IMPORT(cuCtxSynchronize);
  FUSEWISE_IMPORT(cuDeviceGet);
  FUSEWISE_IMPORT(cuDeviceGetAttribute);
  FUSEWISE_IMPORT(cuDeviceGetCount);
  FUSEWISE_IMPORT(cuDeviceGetName);
  FUSEWISE_IMPORT(cuDevicePrimaryCtxRetain);
  FUSEWISE_IMPORT(cuDeviceTotalMem);
  FUSEWISE_IMPORT(cuDriverGetVersion);
  FUSEWISE_IMPORT(cuEventCreate);
  FUSEWISE_IMPORT(cuEventDestroy);
  FUSEWISE_IMPORT(cuEventQuery);
  FUSEWISE_IMPORT(cuEventRecord);
  FUSEWISE_IMPORT(cuFuncGetAttribute);
  FUSEWISE_IMPORT(cuFuncSetAttribute);
  FUSEWISE_IMPORT(cuGetErrorName);
  FUSEWISE_IMPORT(cuGetErrorString);
  FUSEWISE_IMPORT(cuGraphRetainUserObject);
  FUSEWISE_IMPORT(cuInit);
  FUSEWISE_IMPORT(cuLaunchKernelEx);
  FUSEWISE_IMPORT(cuMemAlloc);
  FUSEWISE_IMPORT(cuMemAllocFromPoolAsync);
  FUSEWISE_IMPORT(cuMemFree);
  FUSEWISE_IMPORT(cuMemFreeAsync);
  FUSEWISE_IMPORT(cuMemFreeHost);
  FUSEWISE_IMPORT(cuMemHostAlloc);
  FUSEWISE_IMPORT(cuMemPoolCreate);
  FUSEWISE_IMPORT(cuMemPoolSetAttribute);
  FUSEWISE_IMPORT(cuMemPoolTrimTo);
  FUSEWISE_IMPORT(cuMemcpyAsync);
  FUSEWISE_IMPORT(cuModuleGetFunction);
  FUSEWISE_IMPORT(cuModuleLoadData);
  FUSEWISE_IMPORT(cuModuleUnload);
  FUSEWISE_IMPORT(cuStreamCreate);
  FUSEWISE_IMPORT(cuStreamDestroy);
  FUSEWISE_IMPORT(cuStreamGetCtx);
  FUSEWISE_IMPORT(cuStreamGetId);
  FUSEWISE_IMPORT(cuStreamIsCapturing);
  FUSEWISE_IMPORT(cuStreamQuery);
  FUSEWISE_IMPORT(cuStreamSynchronize);
  FUSEWISE_IMPORT(cuStreamWaitEvent);
  FUSEWISE_IMPORT(cuTensorMapEncodeTiled);
  FUSEWISE_IMPORT(cuThreadExchangeStreamCaptureMode);
  FUSEWISE_IMPORT(cuUserObjectCreate);

  /// CUDA 13 drivers keep this form, which the older ones have too.
  using CaptureInfo = CUresult (*)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                   const CUgraphNode**, std::size_t*);
  CaptureInfo capture_info = find_function<CaptureInfo>(library, "cuStreamGetCaptureInfo_v2");
};

/// Throws, saying what is missing, if there is no usable driver.
const Driver& driver();

[[noreturn]] void fail_in_driver(CUresult result, const char* action);

inline void check(CUresult result, const char* action) {
  if (result != CUDA_SUCCESS) fail_in_driver(result, action);
}

/// One GPU, with its primary context: the one that the CUDA runtime uses too.
struct Gpu {
  int index = 0;
  CUcontext context = nullptr;
  std::string name;
  Chip chip{};
  std::size_t memory_bytes = 0;
  bool has_memory_pools = false;
};

const Gpu& open_gpu(int index);
/// Among all the GPUs, which one library must serve.
int oldest_architecture();

/// Makes a GPU's context current while it lives.
class ContextScope {
 public:
  explicit ContextScope(const Gpu& gpu);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  const Driver& api_ = driver();
  bool pushed_ = false;
};

/// While it lives, calls that have nothing to do with a graph capture in progress do not invalidate
/// it.
class RelaxedCaptureScope {
 public:
  RelaxedCaptureScope() { api_.cuThreadExchangeStreamCaptureMode(&mode_); }
  ~RelaxedCaptureScope() { api_.cuThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCaptureScope(const RelaxedCaptureScope&) = delete;
  RelaxedCaptureScope& operator=(const RelaxedCaptureScope&) = delete;

 private:
  const Driver& api_ = driver();
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace fusewise::gpu
