#include <fmt/core.h>

#include <cstdio>
#include <fusewise/fusewise.hpp>

#include "parts.hpp"

namespace {

using namespace fusewise::bench;

struct Part {
  std::string_view name;
  std::string_view summary;
  void (*report)();
  bool needs_gpu = false;
  bool is_default = true;
};

const std::vector<Part> parts{
    {"large", "the CPU beside Eigen, on arrays larger than its caches", report_large},
    {"in-cache", "the same on about 100,000 elements", report_in_cache},
    {"latency", "a small call on each device", report_latency},
    {"scaling", "the CPU on 1, 2, 4, ... threads", report_scaling},
    {"scaling-row", "one row of that table", report_scaling_row, false, false},
#ifdef FUSEWISE_HAS_CUDA
    {"gpu", "the GPU beside its copy bandwidth", report_gpu, true},
#endif
#ifdef FUSEWISE_HAS_CUDNN
    {"cudnn", "op_tensor beside cudnnOpTensor", report_cudnn, true},
#endif
};

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string_view> names(argv + 1, argv + argc);
  const auto is_part = [](auto name) { return std::ranges::count(parts, name, &Part::name) > 0; };
  if (!std::ranges::all_of(names, is_part)) {
    fmt::print(stderr, "Usage: {} [part ...]\n", argv[0]);
    for (const Part& part : parts) fmt::print(stderr, "  {:12} {}\n", part.name, part.summary);
    return 2;
  }

  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  for (const Part& part : parts) {
    if (names.empty() ? !part.is_default : std::ranges::count(names, part.name) == 0) continue;
    if (part.needs_gpu && fusewise::cuda_device_count() == 0) {
      fmt::print("\nSkipped '{}': there is no GPU.\n", part.name);
    } else {
      part.report();
    }
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
