#include "cuda/compiler.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nvrtc.h>

#include <array>
#include <memory>
#include <span>

#include "cuda/disk_cache.hpp"
#include "cuda/driver.hpp"

namespace fusewise::gpu {
namespace {

struct Nvrtc {
  void* library;
  FUSEWISE_IMPORT(nvrtcCompileProgram);
  FUSEWISE_IMPORT(nvrtcCreateProgram);
  FUSEWISE_IMPORT(nvrtcDestroyProgram);
  FUSEWISE_IMPORT(nvrtcGetCUBIN);
  FUSEWISE_IMPORT(nvrtcGetCUBINSize);
  FUSEWISE_IMPORT(nvrtcGetErrorString);
  FUSEWISE_IMPORT(nvrtcGetProgramLog);
  FUSEWISE_IMPORT(nvrtcGetProgramLogSize);
  FUSEWISE_IMPORT(nvrtcVersion);
};

const Nvrtc& nvrtc() {
  static const Nvrtc api{open_toolkit_library("libnvrtc", "NVRTC, which compiles the kernels")};
  return api;
}

void check(nvrtcResult result) {
  if (result == NVRTC_ERROR_OUT_OF_MEMORY)
    fail<MemoryError>("out of memory on cpu: NVRTC ran out.");
  if (result != NVRTC_SUCCESS) fail<Error>("NVRTC failed: {}", nvrtc().nvrtcGetErrorString(result));
}

std::string run_nvrtc(const std::string& source, std::span<const char* const> flags) {
  const Nvrtc& api = nvrtc();
  nvrtcProgram program = nullptr;
  check(api.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);

  std::size_t size = 0;
  const nvrtcResult result =
      api.nvrtcCompileProgram(program, static_cast<int>(flags.size()), flags.data());
  if (result == NVRTC_ERROR_OUT_OF_MEMORY) check(result);
  if (result != NVRTC_SUCCESS) {
    check(api.nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    check(api.nvrtcGetProgramLog(program, log.data()));
    fail<Error>("NVRTC could not compile a kernel:\n{}", log.c_str());
  }
  check(api.nvrtcGetCUBINSize(program, &size));
  std::string cubin(size, '\0');
  check(api.nvrtcGetCUBIN(program, cubin.data()));
  return cubin;
}

}  // namespace

std::string compile_cubin(const std::string& source, int architecture) {
  // The suffix unlocks the instructions that Hopper alone has.
  const std::string target =
      fmt::format("--gpu-architecture=sm_{}{}", architecture, architecture == hopper ? "a" : "");
  // A fused multiply-add that the program did not ask for would change the bits.
  const std::array flags{target.c_str(), "--std=c++17", "--fmad=false", "--minimal"};
  int major = 0, minor = 0;
  check(nvrtc().nvrtcVersion(&major, &minor));

  const CachedFile file(
      fmt::format("NVRTC {}.{} {}\n{}", major, minor, fmt::join(flags, " "), source));
  if (std::optional<std::string> cubin = file.read()) return std::move(*cubin);
  std::string cubin = run_nvrtc(source, flags);
  file.write(cubin);
  return cubin;
}

}  // namespace fusewise::gpu
