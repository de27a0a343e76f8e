#include <cuda_runtime.h>
#include <fmt/core.h>

#include <stdexcept>

#include "measure.hpp"
#include "parts.hpp"
#include "workloads.hpp"

namespace fusewise::bench {
namespace {

/// The bytes that cudaMemcpy reads and writes each second.
double copy_bandwidth() {
  constexpr std::int64_t bytes = 1 << 30;
  const Tensor from = noise({bytes / 4}, float32, cuda(0)), to = empty({bytes}, uint8, cuda(0));
  const auto copy = [&] {
    const cudaError_t status =
        cudaMemcpyAsync(to.mutable_data(), from.data(), bytes, cudaMemcpyDeviceToDevice);
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
  };
  return 2.0 * bytes / seconds_per_call(copy, cuda(0));
}

}  // namespace

void report_gpu(std::span<const Workload> chosen) {
  const double bandwidth = copy_bandwidth();
  fmt::print(
      "\n{}, in us. The floor moves each byte once at a copy's {:.0f} GB/s.\n\n"
      "| Workload   | fusewise |  Floor | Share of its speed |\n"
      "|------------|---------:|-------:|-------------------:|\n",
      device_name(cuda(0)), bandwidth / 1e9);
  for (const Workload& workload : chosen) {
    const Trial trial(workload, workload.gpu_shape, cuda(0));
    const double ours = trial.eval_seconds(), floor = trial.bytes() / bandwidth;
    fmt::print("| {:10} | {:8.1f} | {:6.1f} | {:17.1f}% |\n", workload.name, ours * 1e6,
               floor * 1e6, 100 * floor / ours);
  }
}

}  // namespace fusewise::bench
