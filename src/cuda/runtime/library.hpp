#pragma once

#include <dlfcn.h>

#include <functional>

#include "core/fail.hpp"

// NVIDIA's headers rename some functions with macros, so a name is expanded before it is quoted.
#define FUSEWISE_QUOTE(name) #name
/// A member that points to the function `name` of the member `library`.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FUSEWISE_IMPORT(name) \
  decltype(&::name) name = find_function<decltype(&::name)>(library, FUSEWISE_QUOTE(name))
// NOLINTEND(bugprone-macro-parentheses)

namespace fusewise::gpu {

/// 12040 for CUDA 12.4.
int driver_version();

/// Opens a `name`.so whose major version suits the driver and the architecture: the first that is
/// preferred, or else the first. Throws with advice if there is none.
void* open_toolkit_library(std::string_view name, std::string_view description, int architecture,
                           const std::function<bool(void* library)>& is_preferred = {});

template <class Function>
Function find_function(void* library, const char* name) {
  void* address = dlsym(library, name);
  if (address == nullptr) {
    fail<Error>("cuda: the installed CUDA lacks {}. fusewise needs CUDA 12.4 or later.", name);
  }
  return reinterpret_cast<Function>(address);
}

}  // namespace fusewise::gpu
