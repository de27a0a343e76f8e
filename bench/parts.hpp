// The parts of the benchmark. Each prints a table.

#pragma once

namespace fusewise::bench {

void report_large();
void report_in_cache();
void report_latency();
void report_scaling();
/// One row of `report_scaling`, for the threads of this process.
void report_scaling_row();
void report_gpu();
void report_cudnn();

}  // namespace fusewise::bench
