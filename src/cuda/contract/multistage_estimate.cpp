// How long multistage.cuh takes for a product.

#include <algorithm>

#include "cuda/contract/multistage.hpp"

namespace fusewise::gpu {
namespace {

// Fitted to Hopper. Times are in its clock cycles.
constexpr double cycles_per_microsecond = 1700;
constexpr double launch_cycles = 2200, block_cycles = 310, stage_cycles = 100;
constexpr double memory_latency = 630, prologue_latency = 690;
/// Between two steps of a chain, for each byte along K.
constexpr double mma_latency = 1.1, fma_latency = 1.6;
/// What a multiprocessor does in a cycle. Products of tensor cores count their bytes.
constexpr double l2_bytes = 36, shared_bytes = 120, instructions_issued = 90;
constexpr double mma_products = 1400, wgmma_products = 2600, fma_products = 74,
                 double_products = 100;
constexpr double delay_of_shared_totals = 1.1;
/// For each element of a prologue in registers, and for each unit of its cost.
constexpr double unpacking_instructions = 1, unpacking_instructions_per_cost = 0.6;
/// Of the instructions of a lone warp, the share that nothing overlaps.
constexpr double share_in_series = 0.7;
constexpr double instructions_of_moving_a_sum = 10;

/// What a multiprocessor multiplies in a cycle, and the cycles from one K to the next.
std::pair<double, double> rate_and_latency(const TilingProblem& problem, Unit unit) {
  const int bytes = problem.element_bytes();
  if (problem.multiplier == Multiplier::replay) return {8, 16};
  if (problem.uses_tensor_cores())
    return {
        bytes == 8 ? double_products : (unit.uses_wgmma ? wgmma_products : mma_products) / bytes,
        mma_latency * bytes};
  const double of_doubles = problem.chip.has_fast_doubles() ? fma_products / 2 : 2;
  return {bytes == 8 ? of_doubles : fma_products, fma_latency * bytes};
}

}  // namespace

double estimate_multistage(const TilingProblem& problem, const Tiling& tiling) {
  const Unit unit = std::get<Unit>(tiling.roles);
  const auto [rate, latency] = rate_and_latency(problem, unit);
  const auto [bytes, words, instructions] = problem.traffic_of(tiling);
  const double busy = busy_threads(problem, tiling),
               warps = ceil_divide(busy_threads(problem, tiling), warp_threads);
  const double line_bytes = 1.0 * tiling.k * problem.element_bytes();

  // For one stage of one block.
  const double products =
      1.0 * tiling.k * tiling.slices * tiling.rows * tiling.columns * warps * warp_threads / busy;
  // A warpgroup reads its B once, and threads read 16 times what their warp has in common.
  const double read = (unit.uses_wgmma ? 0.25 : 1) * warps * (unit.rows + unit.columns) *
                      line_bytes * (problem.uses_tensor_cores() ? 1 : 16);
  const double written = tiling.slices * problem.slice_bytes(tiling);
  double unpacking = 0;
  if (tiling.side_in_registers) {
    const kernel::Factor& factor = problem.factor(*tiling.side_in_registers);
    const int lines = factor.side == kernel::Side::left ? unit.rows : unit.columns;
    unpacking = warps * lines * tiling.k *
                (unpacking_instructions + unpacking_instructions_per_cost * factor.cost);
  }
  const double issued =
      (tiling.slices * instructions + unpacking + read / 8 + written / 4) / instructions_issued;
  const double multiplying =
      products / rate * (shared_total_bytes(problem, tiling) > 0 ? delay_of_shared_totals : 1);
  const double throughput =
      overlap({problem.uses_tensor_cores() ? overlap({multiplying, issued}) : multiplying + issued,
               (read + written) / shared_bytes, tiling.slices * bytes / l2_bytes});
  const double waiting = problem.has_route(tiling, Route::through_shared)
                             ? prologue_latency + 1.5 * issued
                             : memory_latency / (tiling.stages - 1);
  const double alone =
      stage_cycles + overlap({tiling.k * latency,
                              std::max(multiplying, unpacking / instructions_issued) *
                                  std::max(4 / warps, 1.0) * share_in_series,
                              waiting});

  const double sums = tiling.rows * tiling.columns;
  const double epilogue = sums *
                          (problem.loop.cost + instructions_of_moving_a_sum + tiling.slices) /
                          instructions_issued;
  const double stages = problem.stage_count(tiling);
  const std::int64_t blocks = ceil_divide(problem.tiles(tiling), problem.chip.multiprocessors);
  const int resident =
      std::min(resident_blocks(problem, tiling), problem.chip.shared_bytes / tiling.shared_bytes);
  const double cycles =
      overlap({blocks * (stages * throughput + epilogue),
               ceil_divide(blocks, resident) * (block_cycles + stages * alone + epilogue),
               problem.memory_time(tiling) * cycles_per_microsecond});
  return problem.outer_batches() * ((launch_cycles + cycles) / cycles_per_microsecond +
                                    (tiling.is_split ? problem.split_time() : 0));
}

}  // namespace fusewise::gpu
