#include <fmt/core.h>
#include <oneapi/tbb/info.h>

#include <cmath>

#include "parts.hpp"
#include "workloads.hpp"

namespace fusewise::bench {
namespace {

void report_beside_eigen(std::string_view title,
                         const std::function<Shape(const Workload&)>& shape_of) {
  const int cores = tbb::info::default_concurrency();
  fmt::print("\n{}, in us. fusewise: {} at most.\n\n", title, describe(cpu()));
  fmt::print(
      "| Workload   | fusewise |  GB/s | Eigen, 1 thread | Eigen, split {:2} ways | Speed-up |\n"
      "|------------|---------:|------:|----------------:|---------------------:|---------:|\n",
      cores);
  double product = 1;
  for (const Workload& workload : workloads()) {
    const Trial trial(workload, shape_of(workload));
    const double ours = trial.fusewise_seconds(), alone = trial.eigen_seconds(1),
                 split = trial.eigen_seconds(cores), speed_up = std::min(alone, split) / ours;
    fmt::print("| {:10} | {:8.1f} | {:5.1f} | {:15.1f} | {:20.1f} | {:7.2f}x |\n", workload.name,
               ours * 1e6, trial.bytes() / ours / 1e9, alone * 1e6, split * 1e6, speed_up);
    product *= speed_up;
  }
  fmt::print("\nGeometric mean of the speed-ups over Eigen's better time: {:.2f}x\n",
             std::pow(product, 1.0 / static_cast<double>(workloads().size())));
}

}  // namespace

void report_large() { report_beside_eigen("Large arrays", &Workload::large_shape); }

void report_in_cache() { report_beside_eigen("Arrays in cache", &Workload::cached_shape); }

}  // namespace fusewise::bench
