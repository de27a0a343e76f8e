#include "cuda/codegen/compiler.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nvrtc.h>

#include <array>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "cuda/codegen/disk_cache.hpp"
#include "cuda/runtime/driver.hpp"

namespace fusewise::gpu {

struct Nvrtc {
  void* library;
  FUSEWISE_IMPORT(nvrtcCompileProgram);
  FUSEWISE_IMPORT(nvrtcCreateProgram);
  FUSEWISE_IMPORT(nvrtcDestroyProgram);
  FUSEWISE_IMPORT(nvrtcGetCUBIN);
  FUSEWISE_IMPORT(nvrtcGetCUBINSize);
  FUSEWISE_IMPORT(nvrtcGetErrorString);
  FUSEWISE_IMPORT(nvrtcGetNumSupportedArchs);
  FUSEWISE_IMPORT(nvrtcGetPTX);
  FUSEWISE_IMPORT(nvrtcGetPTXSize);
  FUSEWISE_IMPORT(nvrtcGetProgramLog);
  FUSEWISE_IMPORT(nvrtcGetProgramLogSize);
  FUSEWISE_IMPORT(nvrtcGetSupportedArchs);
  FUSEWISE_IMPORT(nvrtcVersion);

  void check(nvrtcResult result) const {
    if (result == NVRTC_ERROR_OUT_OF_MEMORY)
      fail<MemoryError>("out of memory on cpu: NVRTC ran out.");
    if (result != NVRTC_SUCCESS) fail<Error>("NVRTC failed: {}", nvrtcGetErrorString(result));
  }

  /// As the driver counts its own.
  int version() const {
    int major = 0, minor = 0;
    check(nvrtcVersion(&major, &minor));
    return 1000 * major + 10 * minor;
  }

  std::string version_text() const {
    return fmt::format("{}.{}", version() / 1000, version() % 1000 / 10);
  }

  /// 0 if it knows none.
  int latest_architecture_up_to(int limit) const {
    int count = 0, latest = 0;
    check(nvrtcGetNumSupportedArchs(&count));
    std::vector<int> known(count);
    check(nvrtcGetSupportedArchs(known.data()));
    for (const int architecture : known) {
      if (architecture <= limit) latest = std::max(latest, architecture);
    }
    return latest;
  }
};

namespace {

constexpr int oldest_version = 12040;

/// NVRTC opens this library by its name alone, and pip's copy is on no search path.
void open_builtins(const Nvrtc& api) {
  Dl_info where{};
  if (dladdr(reinterpret_cast<const void*>(api.nvrtcVersion), &where) == 0) return;
  const std::filesystem::path folder = std::filesystem::path(where.dli_fname).parent_path();
  dlopen((folder / ("libnvrtc-builtins.so." + api.version_text())).c_str(), RTLD_NOW | RTLD_LOCAL);
}

const Nvrtc& open_nvrtc(int architecture) {
  const auto open = [&](const auto& is_preferred) {
    return open_toolkit_library("libnvrtc", "NVRTC, which compiles the kernels", architecture,
                                [&](void* library) { return is_preferred(Nvrtc{library}); });
  };
  const auto makes_cubins = [&](const Nvrtc& api) {
    return api.version() >= oldest_version &&
           api.latest_architecture_up_to(architecture) == architecture;
  };
  // A driver loads the cubins of a later minor version, but not its PTX.
  const auto makes_ptx = [&](const Nvrtc& api) {
    return api.version() >= oldest_version && api.version() <= driver_version() &&
           api.latest_architecture_up_to(architecture) >= volta;
  };
  void* library = open(makes_cubins);
  if (!makes_cubins(Nvrtc{library})) library = open(makes_ptx);
  const Nvrtc api{library};
  if (!makes_cubins(api) && !makes_ptx(api)) {
    fail<Error>(
        "cuda: NVRTC {} does not suit compute capability {}.{} with a driver for CUDA {}.{}. Put "
        "the folder of one that does, 12.4 or later, in LD_LIBRARY_PATH.",
        api.version_text(), architecture / 10, architecture % 10, driver_version() / 1000,
        driver_version() % 1000 / 10);
  }
  open_builtins(api);
  return *new Nvrtc(api);
}

std::string run_nvrtc(const Nvrtc& api, const std::string& source,
                      std::span<const char* const> flags, bool makes_ptx) {
  nvrtcProgram program = nullptr;
  api.check(api.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);
  const auto fetch = [&](auto get_size, auto get) {
    std::size_t size = 0;
    api.check(get_size(program, &size));
    std::string bytes(size, '\0');
    api.check(get(program, bytes.data()));
    return bytes;
  };

  const nvrtcResult result =
      api.nvrtcCompileProgram(program, static_cast<int>(flags.size()), flags.data());
  if (result == NVRTC_ERROR_OUT_OF_MEMORY) api.check(result);
  if (result != NVRTC_SUCCESS) {
    fail<Error>("NVRTC could not compile a kernel:\n{}",
                fetch(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog).c_str());
  }
  return makes_ptx ? fetch(api.nvrtcGetPTXSize, api.nvrtcGetPTX)
                   : fetch(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
}

}  // namespace

Compiler::Compiler(int gpu_architecture, int latest_architecture)
    : nvrtc_(open_nvrtc(gpu_architecture)),
      architecture_(
          nvrtc_.latest_architecture_up_to(std::min(gpu_architecture, latest_architecture))),
      makes_ptx_(architecture_ != gpu_architecture) {}

std::string Compiler::compile(const std::string& source) const {
  // The suffix unlocks the instructions that Hopper alone has.
  const std::string target =
      fmt::format("--gpu-architecture={}_{}{}", makes_ptx_ ? "compute" : "sm", architecture_,
                  architecture_ == hopper && !makes_ptx_ ? "a" : "");
  // A fused multiply-add that the program did not ask for would change the bits.
  const std::array flags{target.c_str(), "--std=c++17", "--fmad=false", "--minimal"};
  const CachedFile file(
      fmt::format("NVRTC {} {}\n{}", nvrtc_.version_text(), fmt::join(flags, " "), source));
  if (std::optional<std::string> image = file.read()) return std::move(*image);
  std::string image = run_nvrtc(nvrtc_, source, flags, makes_ptx_);
  file.write(image);
  return image;
}

}  // namespace fusewise::gpu
