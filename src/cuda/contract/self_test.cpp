#include "cuda/contract/self_test.hpp"

#include <map>
#include <mutex>

#include "cuda/runtime/module.hpp"

namespace fusewise::gpu {
namespace {

TensorCoreBits run_self_test(const Gpu& gpu, const Compiler& compiler) {
  constexpr int blocks = 512;
  const Module module(gpu, gpu.chip, compiler.compile(self_test_source()));
  // The caller's streams may be busy, or being captured.
  const ContextScope scope(gpu);
  const RelaxedCaptureScope relaxed;
  const char* const action = "test the tensor cores";
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), action);
  const std::unique_ptr<CUstream_st, CUresult (*)(CUstream)> owned_stream(stream,
                                                                          driver().cuStreamDestroy);
  void* memory = nullptr;
  check(driver().cuMemHostAlloc(&memory, 2 * sizeof(std::uint32_t), CU_MEMHOSTALLOC_DEVICEMAP),
        action);
  const std::unique_ptr<void, CUresult (*)(void*)> owned_memory(memory, driver().cuMemFreeHost);

  const std::span differs(static_cast<std::uint32_t*>(memory), 2);
  std::ranges::fill(differs, 0);
  module.launch(blocks, std::array{reinterpret_cast<std::uint64_t>(memory)}, Stream(stream),
                {.threads = warp_threads});
  check(driver().cuStreamSynchronize(stream), action);
  return {differs[0] == 0, differs[1] == 0};
}

}  // namespace

std::string self_test_source() {
  constexpr kernel::TensorCoreStep step = kernel::tensor_core_step(float16);
  return fmt::format(
      "{}\nconstexpr int step_products = {}, aligned_bits = {}, kept_bits = {}, least_exponent = "
      "{};\n{}",
#include "primitives.cuh.inc"
      , step.products, step.aligned_bits, step.kept_bits, kernel::TensorCoreStep::least_exponent,
#include "tensor_cores.cuh.inc"
// In this order.
#include "self_test.cuh.inc"
  );
}

TensorCoreBits test_tensor_cores(int gpu_index, const Compiler& compiler) {
  static std::mutex mutex;
  static auto& results = *new std::map<int, TensorCoreBits>;
  const std::scoped_lock lock(mutex);
  const auto found = results.find(gpu_index);
  if (found != results.end()) return found->second;
  const TensorCoreBits bits = run_self_test(open_gpu(gpu_index), compiler);
  return results[gpu_index] = bits;
}

}  // namespace fusewise::gpu
