#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <thread>

#include "support/testing.hpp"

#define EXPECT_CUDA(call) EXPECT_EQ(call, cudaSuccess)

namespace fusewise::test {

/// A non-blocking stream of the caller's own, which nothing orders but fusewise.
class CudaStream {
 public:
  CudaStream() { EXPECT_CUDA(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking)); }
  ~CudaStream() { EXPECT_CUDA(cudaStreamDestroy(handle_)); }
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;

  cudaStream_t handle() const { return handle_; }
  Stream stream() const { return handle_; }

  /// Holds up the work queued after it, long enough for unordered work elsewhere to overtake.
  void stall() const {
    const auto sleep = [](void* /*unused*/) {
      std::this_thread::sleep_for(std::chrono::milliseconds(150));
    };
    EXPECT_CUDA(cudaLaunchHostFunc(handle_, sleep, nullptr));
  }

  /// Sets `flag` once the work queued so far is done.
  void then_set(std::atomic<bool>& flag) const {
    const auto set = [](void* address) { *static_cast<std::atomic<bool>*>(address) = true; };
    EXPECT_CUDA(cudaLaunchHostFunc(handle_, set, &flag));
  }

 private:
  cudaStream_t handle_ = nullptr;
};

/// Loading a kernel may wait for the whole device and so hide a missing wait. Tests therefore use
/// `increment`, whose kernel is loaded beforehand.
class OnGpu : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_UNLESS_PRESENT(cuda(0));
    increment(filled(0), filled(0), {});
    EXPECT_CUDA(cudaDeviceSynchronize());
  }

  static constexpr std::int64_t length = 4096;

  static Tensor filled(float value) {
    return from_vector(std::vector<float>(length, value), {}, cuda(0));
  }

  static void increment(const Tensor& x, const Tensor& out, std::optional<Stream> stream) {
    eval(x + 1, {.out = out, .stream = stream});
  }

  static auto all_equal(float value) { return testing::Each(value); }
};

}  // namespace fusewise::test
