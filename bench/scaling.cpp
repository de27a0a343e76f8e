#include <fmt/core.h>
#include <oneapi/tbb/info.h>

#include <cstdlib>
#include <filesystem>
#include <stdexcept>

#include "parts.hpp"
#include "workloads.hpp"

namespace fusewise::bench {

void report_scaling_row() {
  const auto gigabytes_per_second = [](std::string_view name) {
    const Workload& workload = workload_named(name);
    const Trial trial(workload, workload.large_shape());
    return trial.bytes() / trial.eval_seconds() / 1e9;
  };
  fmt::print("| {:28} | {:6.1f} | {:9.1f} |\n", device_name(cpu()), gigabytes_per_second("relu"),
             gigabytes_per_second("bias_gelu"));
}

void report_scaling() {
  fmt::print(
      "\nGB/s on large arrays: relu is bound by memory, and bias_gelu by arithmetic.\n\n"
      "| Threads                      |   relu | bias_gelu |\n"
      "|------------------------------|-------:|----------:|\n");
  // A process reads FUSEWISE_THREADS once, so each row needs its own.
  setenv("PROGRAM", std::filesystem::read_symlink("/proc/self/exe").c_str(), 1);
  for (int threads = 1; threads <= tbb::info::default_concurrency(); threads *= 2) {
    const std::string command =
        fmt::format(R"(FUSEWISE_THREADS={} "$PROGRAM" scaling-row)", threads);
    if (std::system(command.c_str()) != 0) throw std::runtime_error(command + " failed.");
  }
}

}  // namespace fusewise::bench
