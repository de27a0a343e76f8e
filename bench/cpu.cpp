#include <fmt/core.h>
#include <oneapi/tbb/info.h>

#include <cmath>

#include "parts.hpp"
#include "workloads.hpp"

namespace fusewise::bench {
namespace {

void report_beside_eigen(std::string_view title, std::span<const Workload> chosen,
                         const std::function<Shape(const Workload&)>& shape_of) {
  const int cores = tbb::info::default_concurrency();
  fmt::print(
      "\n{}, in us. fusewise ({}) uses as many threads as pay.\n"
      "Eigen runs on one, and split among all. Speed-ups are the prepared plan's.\n\n"
      "| Workload   |    eval | Prepared | Eigen, one | Eigen, all | Over one | Over all |\n"
      "|------------|--------:|---------:|-----------:|-----------:|---------:|---------:|\n",
      title, device_name(cpu()));
  double product = 1;
  for (const Workload& workload : chosen) {
    const Trial trial(workload, shape_of(workload));
    const double planned = trial.eval_seconds(), ours = trial.prepared_seconds(),
                 one = trial.eigen_seconds(1), all = trial.eigen_seconds(cores);
    fmt::print("| {:10} | {:7.1f} | {:8.1f} | {:10.1f} | {:10.1f} | {:7.2f}x | {:7.2f}x |\n",
               workload.name, planned * 1e6, ours * 1e6, one * 1e6, all * 1e6, one / ours,
               all / ours);
    product *= std::min(one, all) / ours;
  }
  fmt::print("\nGeometric mean of the speed-ups over Eigen's better time: {:.2f}x\n",
             std::pow(product, 1.0 / static_cast<double>(chosen.size())));
}

}  // namespace

void report_large(std::span<const Workload> chosen) {
  report_beside_eigen("Large arrays", chosen, &Workload::large_shape);
}

void report_in_cache(std::span<const Workload> chosen) {
  report_beside_eigen("Arrays in cache", chosen, &Workload::cached_shape);
}

}  // namespace fusewise::bench
