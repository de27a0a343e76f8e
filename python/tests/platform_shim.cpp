// Preloaded by test_platforms.py, so that the process seems to run on another machine.

#include <dlfcn.h>
#include <sys/stat.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace {

using Lookup = void* (*)(void*, const char*);
Lookup real_lookup() { return reinterpret_cast<Lookup>(dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34")); }

template <class Function>
Function* next(const char* name) {
  return reinterpret_cast<Function*>(real_lookup()(RTLD_NEXT, name));
}

int (*real_attribute)(int*, int, int) = nullptr;

/// `ATTRIBUTE_n` overrides the device attribute that cuda.h numbers n.
int attribute(int* value, int which, int device) {
  const char* setting = std::getenv(("ATTRIBUTE_" + std::to_string(which)).c_str());
  if (setting == nullptr) return real_attribute(value, which, device);
  *value = std::atoi(setting);
  return 0;
}

int architecture_count(int* count) {
  *count = 1;
  return 0;
}

int architectures(int* known) {
  *known = std::atoi(std::getenv("NVRTC_KNOWS"));
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

void* dlsym(void* library, const char* name) {
  void* const found = real_lookup()(library, name);
  const std::string_view wanted = name;
  if (wanted == "cuDeviceGetAttribute") {
    real_attribute = reinterpret_cast<decltype(real_attribute)>(found);
    return reinterpret_cast<void*>(attribute);
  }
  if (std::getenv("NVRTC_KNOWS") == nullptr) return found;
  if (wanted == "nvrtcGetNumSupportedArchs") return reinterpret_cast<void*>(architecture_count);
  return wanted == "nvrtcGetSupportedArchs" ? reinterpret_cast<void*>(architectures) : found;
}

/// With `SYSTEM_ROOT`, the files about control groups come from there.
FILE* fopen64(const char* path, const char* mode) {
  const char* root = std::getenv("SYSTEM_ROOT");
  const bool is_moved =
      root != nullptr && std::string_view(path).find("/cgroup") != std::string::npos;
  return next<FILE*(const char*, const char*)>("fopen64")(
      (std::string(is_moved ? root : "") + path).c_str(), mode);
}

FILE* fopen(const char* path, const char* mode) { return fopen64(path, mode); }

int fsync(int descriptor) {
  struct stat status{};
  fstat(descriptor, &status);
  std::puts(S_ISDIR(status.st_mode) ? "sync-folder" : "sync-file");
  return next<int(int)>("fsync")(descriptor);
}

int rename(const char* from, const char* to) {
  if (std::string_view(to).ends_with(".npy")) std::puts("rename");
  return next<int(const char*, const char*)>("rename")(from, to);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
