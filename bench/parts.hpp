// The parts of the benchmark. Each prints a table.

#pragma once

#include "workloads.hpp"

namespace fusewise::bench {

void report_large(std::span<const Workload> chosen);
void report_in_cache(std::span<const Workload> chosen);
void report_latency();
void report_scaling();
/// One row of `report_scaling`, for the threads of this process.
void report_scaling_row();
void report_planning();
void report_footprint();
void report_gpu(std::span<const Workload> chosen);
void report_cudnn();

}  // namespace fusewise::bench
