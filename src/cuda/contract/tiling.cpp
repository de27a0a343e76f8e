#include "cuda/contract/tiling.hpp"

#include <algorithm>
#include <cmath>

namespace fusewise::gpu {
namespace {

using kernel::ProductLoop;
using kernel::Side;

constexpr std::array<Tiling, 4> tilings{
    {{128, 256, 2, 0}, {128, 128, 1, 3}, {64, 128, 1, 2}, {64, 64, 1, 1}}};
/// Promotion doubles the registers that an accumulator takes.
constexpr std::array<Tiling, 3> promoting_tilings{{{128, 128, 2, 0}, tilings[2], tilings[3]}};

// Fitted to an H100 on transformer shapes. Times are in microseconds, and rates for each of them.
constexpr double launch_time = 2.9, cluster_launch_time = 0.52, library_launch_time = 4.4;
constexpr double time_between_tiles = 0.1;
/// Of a multiprocessor: accumulators advanced by one K tile.
constexpr double sum_rate = 53e3, library_sum_rate = 44e3;
/// Of a multiprocessor, in units of `Loop::cost`.
constexpr double epilogue_rate = 220e3, cost_of_moving_a_sum = 10;
/// How much of an epilogue's time delays the next tile. Even warps of its own slow the tensor
/// cores.
constexpr double delay_with_epilogue_warps = 0.64, delay_without_epilogue_warps = 1.5;
constexpr double l2_byte_rate = 9.7e6, memory_byte_rate = 2.8e6;

/// Work that overlaps takes longer than its longest part, most of all when the parts are equal.
double overlap(std::initializer_list<double> times) {
  double total = 0;
  for (const double time : times) total += std::pow(time, 4);
  return std::pow(total, 0.25);
}

double estimate(const Tiling& tiling, ProductLoop parts, bool promotes, int multiprocessors) {
  // A single consumer leaves the tensor cores idle while it promotes.
  const double rate = promotes && tiling.mma_warpgroups == 1 ? sum_rate / 2 : sum_rate;
  const double sums = tiling.rows * tiling.columns, steps = k_tiles(parts);
  const double blocks = tiling.tiles(parts) * tiling.cluster_blocks;
  const double waves = ceil_divide(tiling.tiles(parts), multiprocessors / tiling.cluster_blocks);
  const int lines = tiling.rows + tiling.columns / tiling.cluster_blocks;
  const double product =
      overlap({waves * steps * sums / rate, blocks * steps * lines * tile_k_bytes / l2_byte_rate,
               parts.loop.bytes() / memory_byte_rate / parts.outer_batches()});
  const double epilogue = sums * (parts.loop.cost + cost_of_moving_a_sum) / epilogue_rate;
  const double epilogues =
      1 + (waves - 1) * (tiling.epilogue_warpgroups == 0 ? delay_without_epilogue_warps
                                                         : delay_with_epilogue_warps);
  const double launch = launch_time + (tiling.cluster_blocks - 1) * cluster_launch_time;
  return parts.outer_batches() *
         (launch + waves * time_between_tiles + product + epilogues * epilogue);
}

}  // namespace

std::int64_t k_tiles(ProductLoop parts) {
  return ceil_divide(parts.k() * parts.operand(Side::left).bits, 8 * tile_k_bytes);
}

Tiling choose_tiling(ProductLoop parts, const kernel::Product& product, int multiprocessors) {
  const bool promotes = needs_promotion(product.format.dtypes.front());
  std::span<const Tiling> choices = tilings;
  if (promotes) choices = promoting_tilings;
  std::optional<Tiling> best;
  for (Tiling tiling : choices) {
    for (const int cluster_blocks : {1, 2}) {
      if (tiling.columns < box_lines * cluster_blocks) continue;
      tiling.cluster_blocks = cluster_blocks;
      tiling.microseconds = estimate(tiling, parts, promotes, multiprocessors);
      if (!best || tiling.microseconds < best->microseconds) best = tiling;
    }
  }
  return best.value();
}

double library_microseconds(ProductLoop parts, int multiprocessors) {
  const kernel::Loop& loop = parts.loop;
  const double sums =
      1.0 * parts.outer_batches() * parts.batches() * parts.rows() * parts.columns();
  const double input_bytes =
      loop.bytes_of(parts.operand(Side::left)) + loop.bytes_of(parts.operand(Side::right));
  const double product = std::max(sums * k_tiles(parts) / library_sum_rate / multiprocessors,
                                  input_bytes / memory_byte_rate);
  const double pass = (loop.bytes() - input_bytes + sizeof(float) * sums) / memory_byte_rate;
  return parts.outer_batches() * library_launch_time + product + pass;
}

}  // namespace fusewise::gpu
