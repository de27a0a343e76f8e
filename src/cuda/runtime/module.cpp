#include "cuda/runtime/module.hpp"

#include <limits>

#include "cuda/runtime/streams.hpp"

namespace fusewise::gpu {

Module::Module(const Gpu& gpu, const Chip& chip, const std::string& image)
    : gpu_(gpu), chip_(chip) {
  const ContextScope scope(gpu);
  const RelaxedCaptureScope relaxed;
  check(driver().cuModuleLoadData(&module_, image.data()), "load a kernel");
  const CUresult result = driver().cuModuleGetFunction(&function_, module_, "kernel");
  if (result != CUDA_SUCCESS) driver().cuModuleUnload(module_);
  check(result, "load a kernel");
  if (chip.cluster_blocks() > Chip::portable_cluster_blocks) {
    driver().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  }
}

Module::~Module() {
  const ContextScope scope(gpu_);
  const RelaxedCaptureScope relaxed;
  driver().cuModuleUnload(module_);
}

void Module::launch(std::int64_t blocks, std::span<const std::uint64_t> arguments, Stream stream,
                    const LaunchOptions& options) const {
  if (blocks > std::numeric_limits<int>::max()) {
    fail<ValueError>("cuda: {} thread blocks are more than one launch holds. Evaluate in slices.",
                     blocks);
  }
  std::array<const void*, 2> parameters{arguments.data(), options.tensor_maps.data()};
  if (options.shared_bytes > 0) {
    std::call_once(shared_limit_raised_, [&] {
      int fixed = 0;
      driver().cuFuncGetAttribute(&fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function_);
      driver().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                  chip_.shared_bytes - fixed);
    });
  }
  // See `grid_dependency_sync` in the kernels.
  CUlaunchAttribute overlap{};
  overlap.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  overlap.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{.gridDimX = static_cast<unsigned>(blocks),
                              .gridDimY = 1,
                              .gridDimZ = 1,
                              .blockDimX = static_cast<unsigned>(options.threads),
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = static_cast<unsigned>(options.shared_bytes),
                              .hStream = handle_of(stream),
                              .attrs = &overlap,
                              .numAttrs = chip_.architecture >= hopper ? 1U : 0U};
  check(
      driver().cuLaunchKernelEx(&config, function_, const_cast<void**>(parameters.data()), nullptr),
      "launch a kernel");
}

}  // namespace fusewise::gpu
