#include "cuda/module.hpp"

#include <limits>

#include "core/arena.hpp"
#include "cuda/streams.hpp"

namespace fusewise::gpu {

Module::Module(const Gpu& gpu, const std::string& cubin) : gpu_(gpu) {
  const ContextScope scope(gpu);
  const BesideCapture beside;
  check(driver().cuModuleLoadData(&module_, cubin.data()), "load a kernel");
  const CUresult result = driver().cuModuleGetFunction(&function_, module_, "kernel");
  if (result != CUDA_SUCCESS) driver().cuModuleUnload(module_);
  check(result, "load a kernel");
}

Module::~Module() {
  const ContextScope scope(gpu_);
  const BesideCapture beside;
  driver().cuModuleUnload(module_);
}

void Module::launch(std::int64_t blocks, std::span<const std::uint64_t> words,
                    std::span<const std::int64_t> geometry, Stream stream) const {
  if (blocks > std::numeric_limits<int>::max()) {
    fail<ValueError>("cuda: {} thread blocks are more than one launch holds. Evaluate in slices.",
                     blocks);
  }
  Arena<2048> arena;
  std::pmr::vector<std::uint64_t> arguments(&arena);
  arguments.reserve(words.size() + geometry.size());
  arguments.assign(words.begin(), words.end());
  arguments.insert(arguments.end(), geometry.begin(), geometry.end());
  void* parameter = arguments.data();
  check(driver().cuLaunchKernel(function_, static_cast<unsigned>(blocks), 1, 1, block_threads, 1, 1,
                                0, handle_of(stream), &parameter, nullptr),
        "launch a kernel");
}

}  // namespace fusewise::gpu
