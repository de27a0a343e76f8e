#include "cuda_graph.hpp"

#include <cuda_runtime.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace gpt2 {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("The CUDA graph failed: ") + cudaGetErrorString(status));
  }
}

}  // namespace

std::function<void()> record_cuda_graph(const std::function<void(fusewise::Stream)>& enqueue) {
  cudaStream_t stream = nullptr;  // The default stream cannot be captured.
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const std::shared_ptr<CUstream_st> stream_owner(stream, cudaStreamDestroy);

  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  enqueue(stream);
  check(cudaStreamEndCapture(stream, &graph));
  const std::shared_ptr<CUgraph_st> graph_owner(graph, cudaGraphDestroy);

  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph, 0));
  return [owner = std::shared_ptr<CUgraphExec_st>(executable, cudaGraphExecDestroy)] {
    check(cudaGraphLaunch(owner.get(), cudaStreamLegacy));
  };
}

}  // namespace gpt2
