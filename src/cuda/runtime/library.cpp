#include "cuda/runtime/library.hpp"

#include "cuda/runtime/driver.hpp"

namespace fusewise::gpu {

int driver_version() {
  int version = 0;
  check(driver().cuDriverGetVersion(&version), "read the driver's version");
  return version;
}

void* open_toolkit_library(std::string_view name, std::string_view description, int architecture,
                           const std::function<bool(void*)>& is_preferred) {
  // A driver cannot load the code of a later major version, and CUDA 13 has dropped Volta.
  const int newest = std::min(driver_version() / 1000, architecture < turing ? 12 : 13);
  void* first = nullptr;
  for (int major = newest; major >= 12; --major) {
    for (const char* folder : {"", FUSEWISE_CUDA_LIBRARY_DIR "/"}) {
      const std::string path = fmt::format("{}{}.so.{}", folder, name, major);
      void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
      if (library != nullptr && (!is_preferred || is_preferred(library))) return library;
      if (first == nullptr) first = library;
    }
  }
  if (first != nullptr) return first;
  fail<Error>("cuda: {}, is missing. Put the folder of {}.so.{} in LD_LIBRARY_PATH{}.", description,
              name, newest, newest == 13 ? ", or in Python install fusewise[cuda]" : "");
}

}  // namespace fusewise::gpu
