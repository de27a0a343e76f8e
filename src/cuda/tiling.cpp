#include "cuda/tiling.hpp"

#include <algorithm>
#include <cstdlib>

namespace fusewise::gpu {
namespace {

using plan::ProductLoop;
using plan::Side;

constexpr std::array<Tiling, 8> tilings{{{128, 256, 2, 0},
                                         {128, 128, 1, 3},
                                         {128, 128, 2, 2},
                                         {64, 128, 1, 2},
                                         {64, 64, 1, 1},
                                         {128, 128, 2, 0},
                                         {128, 128, 1, 2},
                                         {128, 64, 1, 2}}};

// For each cycle. The rates are a multiprocessor's, and those of memory the whole card's.
constexpr double sums_per_cycle = 32;  // Each a stage deep.
constexpr double l2_bytes_per_cycle = 48;
constexpr double memory_bytes_per_cycle = 1700;
constexpr double launch_cycles = 4000;

/// For one sum.
double epilogue_cycles(const plan::Loop& loop) { return (loop.cost + 8.0) / 100; }

int sums_per_thread(const Tiling& tiling) {
  return tiling.rows * tiling.columns / (128 * tiling.multipliers);
}

double estimate(const Tiling& tiling, ProductLoop parts, int multiprocessors) {
  const double sums = tiling.rows * tiling.columns;
  const double loaded = (tiling.rows + tiling.columns / tiling.cluster_blocks) * stage_depth_bytes;
  const double main_loop =
      depth_steps(parts) * std::max(sums / sums_per_cycle, loaded / l2_bytes_per_cycle);
  const double epilogue = sums * epilogue_cycles(parts.loop);
  const auto waves = static_cast<double>(
      ceil_divide(tiling.tiles(parts), multiprocessors / tiling.cluster_blocks));
  const double busy = (waves - 1) * std::max(main_loop, epilogue) + main_loop + epilogue;
  return parts.outer_batches() * (launch_cycles + busy);
}

}  // namespace

std::int64_t depth_steps(ProductLoop parts) {
  return ceil_divide(parts.depth() * parts.factor(Side::left).bits, 8 * stage_depth_bytes);
}

Tiling choose_tiling(ProductLoop parts, const plan::Product& product, int multiprocessors) {
  const int most_sums = needs_promotion(product.format.dtypes.front()) ? 64 : 128;
  std::optional<Tiling> best;
  if (const char* knob = std::getenv("FW_TILING"); knob && *knob) {  // KNOB
    Tiling t = tilings[knob[0] - '0'];                               // KNOB
    t.cluster_blocks = knob[1] - '0';                                // KNOB
    return t;                                                        // KNOB
  }  // KNOB
  for (Tiling tiling : tilings) {
    if (sums_per_thread(tiling) > most_sums) continue;
    for (const int cluster_blocks : {2, 1}) {
      if (tiling.columns % (64 * cluster_blocks) != 0) continue;
      tiling.cluster_blocks = cluster_blocks;
      tiling.cycles = estimate(tiling, parts, multiprocessors);
      if (!best || tiling.cycles < best->cycles) best = tiling;
    }
  }
  return *best;
}

double library_cycles(ProductLoop parts, int multiprocessors) {
  const plan::Loop& loop = parts.loop;
  const double sums =
      1.0 * parts.outer_batches() * parts.batches() * parts.rows() * parts.columns();
  const double factor_bytes =
      loop.bytes_of(parts.factor(Side::left)) + loop.bytes_of(parts.factor(Side::right));
  const double product =
      std::max(1.1 * sums * depth_steps(parts) / sums_per_cycle / multiprocessors,
               (factor_bytes + 4 * sums) / memory_bytes_per_cycle);
  const double pass = (loop.bytes() - factor_bytes + 4 * sums) / memory_bytes_per_cycle;
  return (parts.outer_batches() + 1) * launch_cycles + product + pass;
}

}  // namespace fusewise::gpu
