// The user's kernels and ours take turns on one stream and one buffer, with no wait between them.

#include <cuda_runtime.h>

#include <fusewise/fusewise.hpp>
#include <iostream>
#include <stdexcept>

namespace fw = fusewise;

constexpr int count = 256;

/// Slow, so that work which did not wait for it would read the old values.
__global__ void add_index(float* values) {
  for (const long long start = clock64(); clock64() - start < 20'000'000;) {
  }
  values[threadIdx.x] += threadIdx.x;
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

bool take_turns(float* buffer, cudaStream_t stream) {
  const fw::Tensor x = fw::wrap(buffer, {count}, fw::float32, fw::cuda(0));
  const auto step = fw::prepare({.out = x}, [](fw::Expr y) { return fw::relu(2 * y - 100); }, x);

  check(cudaMemsetAsync(buffer, 0, count * sizeof(float), stream));
  add_index<<<1, count, 0, stream>>>(buffer);
  step.run({x}, {.out = x, .stream = stream});
  add_index<<<1, count, 0, stream>>>(buffer);
  const fw::Tensor ours = fw::eval(x + 1, {.stream = stream});
  add_index<<<1, count, 0, stream>>>(static_cast<float*>(ours.mutable_data()));
  check(cudaGetLastError());

  const std::vector<float> result = ours.to_vector<float>(stream);
  for (int i = 0; i < count; ++i) {
    if (result[i] != std::max(2 * i - 100, 0) + 2 * i + 1) return false;
  }
  return true;
}

int main() try {
  if (fw::cuda_device_count() == 0) {
    std::cout << "No GPU is present.\n";
    return 0;
  }
  cudaStream_t stream = nullptr;
  float* buffer = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  check(cudaMalloc(&buffer, count * sizeof(float)));
  const bool is_right = take_turns(buffer, stream);
  check(cudaFree(buffer));
  check(cudaStreamDestroy(stream));
  std::cout << (is_right ? "The results are right.\n" : "The results are wrong.\n");
  return is_right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
