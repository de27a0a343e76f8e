#include "cuda/library.hpp"

#include "cuda/driver.hpp"

namespace fusewise::gpu {

void* open_toolkit_library(std::string_view name, std::string_view description) {
  // A driver cannot load the code of a later major version.
  int newest = 0;
  check(driver().cuDriverGetVersion(&newest), "read the driver's version");
  newest = std::min(newest / 1000, 13);
  for (const char* folder : {"", FUSEWISE_CUDA_LIBRARY_DIR "/"}) {
    for (int major = newest; major >= 12; --major) {
      const std::string path = fmt::format("{}{}.so.{}", folder, name, major);
      if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
    }
  }
  fail<Error>("cuda: {}, is missing. Put the folder of {}.so.{} in LD_LIBRARY_PATH{}.", description,
              name, newest, newest == 13 ? ", or in Python install fusewise[cuda]" : "");
}

}  // namespace fusewise::gpu
