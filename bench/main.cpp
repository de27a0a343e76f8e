#include <fmt/core.h>

#include <cstdio>
#include <fusewise/fusewise.hpp>

#include "parts.hpp"

namespace {

using namespace fusewise::bench;

struct Part {
  std::string_view name;
  std::string_view summary;
  void (*report)(std::span<const Workload> chosen);
  bool needs_gpu = false;
  bool is_default = true;
};

/// For a part that has no choice of workloads.
template <void (*report)()>
void fixed(std::span<const Workload>) {
  report();
}

const std::vector<Part> parts{
    {"large", "the CPU beside Eigen, on arrays larger than its caches", report_large},
    {"in-cache", "the same on about 100,000 elements", report_in_cache},
    {"latency", "a small call on each device", fixed<report_latency>},
    {"scaling", "the CPU on 1, 2, 4, ... threads", fixed<report_scaling>},
    {"scaling-row", "one row of that table", fixed<report_scaling_row>, false, false},
    {"planning", "one eval of up to 100,000 steps", fixed<report_planning>, false, false},
    {"footprint", "memory over many formulas and calls", fixed<report_footprint>, false, false},
#ifdef FUSEWISE_HAS_CUDA
    {"gpu", "the GPU beside its copy bandwidth", report_gpu, true},
#endif
#ifdef FUSEWISE_HAS_CUDNN
    {"cudnn", "op_tensor beside cudnnOpTensor", fixed<report_cudnn>, true},
#endif
};

void print_usage(std::string_view program) {
  fmt::print(stderr, "Usage: {} [part ...] [workload ...]\n", program);
  for (const Part& part : parts) fmt::print(stderr, "  {:12} {}\n", part.name, part.summary);
  fmt::print(stderr, "The workloads of large, in-cache and gpu:");
  for (const Workload& workload : workloads()) fmt::print(stderr, " {}", workload.name);
  fmt::print(stderr, "\n");
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string_view> names;
  std::vector<Workload> chosen;
  for (const std::string_view name : std::span(argv + 1, argv + argc)) {
    if (std::ranges::count(parts, name, &Part::name) > 0) {
      names.push_back(name);
    } else if (std::ranges::count(workloads(), name, &Workload::name) > 0) {
      chosen.push_back(workload_named(name));
    } else {
      print_usage(argv[0]);
      return 2;
    }
  }

  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  for (const Part& part : parts) {
    if (names.empty() ? !part.is_default : std::ranges::count(names, part.name) == 0) continue;
    if (part.needs_gpu && fusewise::cuda_device_count() == 0) {
      fmt::print("\nSkipped '{}': there is no GPU.\n", part.name);
    } else {
      part.report(chosen.empty() ? workloads() : chosen);
    }
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
