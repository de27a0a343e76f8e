#include "cuda/library.hpp"

namespace fusewise::gpu {

void* open_toolkit_library(std::string_view name, std::string_view description) {
  for (const char* folder : {"", FUSEWISE_CUDA_LIBRARY_DIR "/"}) {
    for (const int major : {13, 12}) {
      const std::string path = fmt::format("{}{}.so.{}", folder, name, major);
      if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
    }
  }
  fail<Error>(
      "cuda: {}, is missing. Put the folder of {}.so.13 or .12 in LD_LIBRARY_PATH, or in Python "
      "install fusewise[cuda].",
      description, name);
}

}  // namespace fusewise::gpu
