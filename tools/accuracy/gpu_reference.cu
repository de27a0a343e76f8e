#include <stdexcept>

#include "block.hpp"

namespace accuracy {
namespace {

constexpr unsigned threads = 256;
constexpr unsigned blocks = 1024;

__device__ Finding worst_finding;

__global__ void check(Block block) {
  Finding worst = 0;
  for (unsigned i = blockIdx.x * threads + threadIdx.x; i < block.count; i += blocks * threads) {
    worst = max(worst, block.check(i));
  }
  for (int lanes = warpSize / 2; lanes > 0; lanes /= 2) {
    worst = max(worst, __shfl_xor_sync(~0U, worst, lanes));
  }
  if (threadIdx.x % warpSize == 0) atomicMax(&worst_finding, worst);
}

void require(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

}  // namespace

Finding check_on_gpu(const Block& block) {
  Finding worst = 0;
  require(cudaMemcpyToSymbol(worst_finding, &worst, sizeof worst));
  check<<<blocks, threads>>>(block);
  require(cudaGetLastError());
  require(cudaMemcpyFromSymbol(&worst, worst_finding, sizeof worst));
  return worst;
}

}  // namespace accuracy
