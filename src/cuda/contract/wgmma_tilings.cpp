// The tilings that wgmma.cuh can take, and how long it takes with each.

#include <algorithm>

#include "cuda/contract/wgmma.hpp"

namespace fusewise::gpu {
namespace {

struct Choice {
  int rows;
  int columns;
  Warpgroups warpgroups;
};

// clang-format off
constexpr auto usual = std::to_array<Choice>({
    {192, 192, {3, 0}}, {192, 128, {3, 0}}, {192, 96, {3, 0}}, {192, 64, {3, 0}},
    {128, 256, {2, 0}}, {128, 224, {2, 0}}, {128, 192, {2, 0}}, {128, 176, {2, 0}},
    {128, 160, {2, 0}}, {128, 144, {2, 0}}, {128, 128, {1, 3}}, {128, 128, {2, 0}},
    {128, 112, {2, 0}}, {128, 96, {2, 0}},  {128, 80, {2, 0}},  {128, 64, {2, 0}},
    {64, 192, {1, 2}},  {64, 128, {1, 2}},  {64, 112, {1, 2}},  {64, 96, {1, 2}},
    {64, 64, {1, 1}},   {64, 48, {1, 1}},   {64, 32, {1, 1}}});
// clang-format on
/// If each stage is a chunk, its accumulators need registers beside the totals.
constexpr std::array<Choice, 5> for_short_chunks{{{256, 128, {2, 0}},
                                                  {128, 128, {2, 0}},
                                                  {64, 128, {1, 2}},
                                                  {64, 64, {1, 1}},
                                                  {64, 32, {1, 1}}}};
constexpr std::array<Choice, 7> for_prologues{{{128, 256, {2, 0, 1}},
                                               {256, 128, {2, 0, 2}},
                                               {256, 128, {2, 0, 1}},
                                               {128, 128, {2, 0, 2}},
                                               {128, 64, {1, 0, 4}},
                                               {64, 128, {1, 0, 4}},
                                               {64, 64, {1, 0, 4}}}};

// Fitted to Hopper. Times are in microseconds, and rates for each of them on one multiprocessor.
constexpr double launch_time = 1.5, cluster_launch_time = 0.17, time_between_tiles = 0.077;
/// What a stage takes at least, and for each of its accumulators and of its lines.
constexpr double least_stage_time = 0.11, sum_rate = 49e3, line_rate = 1500;
/// A single consumer leaves the tensor cores idle while it adds a chunk.
constexpr double delay_of_short_chunks = 2;
/// In units of `Loop::cost`.
constexpr double epilogue_rate = 250e3, cost_of_moving_a_sum = 14;
/// How much of an epilogue's time delays the next tile. Even warps of its own slow the tensor
/// cores.
constexpr double delay_with_epilogue_warps = 0.85, delay_without_epilogue_warps = 1.5;
constexpr double l2_byte_rate = 95e3, chip_l2_byte_rate = 13e6;
constexpr double instruction_rate = 80e3, delay_of_one_prologue_warpgroup = 1.8;

bool has_short_chunks(const TilingProblem& problem) {
  return problem.chunk_length() * problem.element_bytes() == tile_k_bytes;
}

int sums_per_thread(const Tiling& tiling) {
  return tiling.rows * tiling.columns / (128 * std::get<Warpgroups>(tiling.roles).mma);
}

int registers_for_sums(const TilingProblem& problem, const Tiling& tiling) {
  const int sums = sums_per_thread(tiling);
  if (has_short_chunks(problem)) return sums + tiling.columns / 2;
  return problem.adds_chunks(tiling) && !tiling.stores_totals ? 2 * sums : sums;
}

/// Gives it as many stages as shared memory holds.
void add_stages(const TilingProblem& problem, Tiling& tiling) {
  // A subtile's buffer holds 1,024 sums and two barriers.
  constexpr int subtile_sums = 1024, subtile_bytes = 4 * subtile_sums + 128, barrier_bytes = 1024;
  const Warpgroups warpgroups = std::get<Warpgroups>(tiling.roles);
  const int stage_bytes = (tiling.rows + tiling.columns) *
                          (tile_k_bytes + (problem.product.arithmetic.is_scaled ? 4 : 0));
  const int buffers =
      warpgroups.epilogue == 0
          ? 4 * warpgroups.mma
          : tiling.rows * static_cast<int>(round_up(tiling.columns, box_lines)) / subtile_sums;
  const int other_bytes = static_cast<int>(round_up(buffers * subtile_bytes, 1024)) + barrier_bytes;
  tiling.stages = std::min((problem.chip.shared_bytes - other_bytes) / stage_bytes, 16);
  tiling.shared_bytes = static_cast<int>(round_up(tiling.stages * stage_bytes, 1024)) + other_bytes;
}

bool fits_registers(const TilingProblem& problem, const Tiling& tiling) {
  constexpr int for_addresses = 32;
  const Warpgroups warpgroups = std::get<Warpgroups>(tiling.roles);
  const Registers registers(problem, tiling);
  return registers_for_sums(problem, tiling) + for_addresses <= registers.mma &&
         registers.mma <= 232 && registers.for_epilogue >= 56 &&
         (warpgroups.prologue == 0 ||
          problem.traffic_of(tiling).words / 128 + for_addresses + 8 <= registers.producer);
}

/// TMA copies a K-major factor by eights of lines, and any other by whole boxes.
bool fits_columns(const TilingProblem& problem, const Tiling& tiling) {
  const bool needs_whole_subtiles = problem.sum_count() > 1 || !problem.product.run_stores.empty();
  const int unit = problem.traffic.back().is_k_major ? 8 : box_lines;
  return tiling.columns % (unit * tiling.cluster_blocks * problem.sum_count()) == 0 &&
         (!needs_whole_subtiles || tiling.columns % box_lines == 0);
}

double estimate(const TilingProblem& problem, const Tiling& tiling) {
  const Warpgroups warpgroups = std::get<Warpgroups>(tiling.roles);
  const double sums = tiling.rows * tiling.columns;
  const double blocks = problem.tiles(tiling) * tiling.cluster_blocks;
  const double waves =
      ceil_divide(problem.tiles(tiling), problem.chip.multiprocessors / tiling.cluster_blocks);
  const auto [all_bytes, words, instructions] = problem.traffic_of(tiling);
  const double bytes = all_bytes - (tiling.cluster_blocks - 1) *
                                       std::min<double>(tiling.columns, problem.columns()) / 2 *
                                       tile_k_bytes;

  const double stage = overlap(
      {sums / sum_rate *
           (has_short_chunks(problem) && warpgroups.mma == 1 ? delay_of_short_chunks : 1),
       least_stage_time, (tiling.rows + tiling.columns) / line_rate, all_bytes / l2_byte_rate,
       instructions / instruction_rate *
           (warpgroups.prologue == 1 ? delay_of_one_prologue_warpgroup : 1)});
  const double stages = problem.stage_count(tiling);
  const double product =
      overlap({waves * stages * stage, blocks * stages * bytes / chip_l2_byte_rate,
               problem.memory_time(tiling)});

  double epilogue = sums * (problem.loop.cost + cost_of_moving_a_sum) / epilogue_rate;
  epilogue *= 1 + (waves - 1) * (warpgroups.epilogue == 0 ? delay_without_epilogue_warps
                                                          : delay_with_epilogue_warps);
  if (tiling.is_split)
    epilogue = waves * sums * cost_of_moving_a_sum / epilogue_rate + problem.split_time();
  if (tiling.stores_totals)
    epilogue += waves * (problem.chunk_count() - 1) * 2 * sums * problem.sum_bytes() / l2_byte_rate;
  const double launch = launch_time + (tiling.cluster_blocks - 1) * cluster_launch_time;
  return problem.outer_batches() * (launch + waves * time_between_tiles + product + epilogue);
}

}  // namespace

Registers::Registers(const TilingProblem& problem, const Tiling& tiling) {
  constexpr int of_multiprocessor = 512, most = 232, unit = 8;
  const Warpgroups warpgroups = std::get<Warpgroups>(tiling.roles);
  const int sums = registers_for_sums(problem, tiling);
  launch = of_multiprocessor / warpgroups.count() / unit * unit;
  producer = warpgroups.prologue == 0   ? (problem.product.arithmetic.is_scaled ? 40 : 32)
             : warpgroups.prologue == 1 ? 104
             : sums > 64                ? 72
                                        : 80;
  const int left = warpgroups.count() * launch - std::max(warpgroups.prologue, 1) * producer;
  const auto share = [&](int total, int sharers) {
    return std::min(total / sharers / unit * unit, most);
  };
  if (warpgroups.epilogue == 0) {
    mma = share(left, warpgroups.mma);
    epilogue = launch;
    for_epilogue = mma - sums_per_thread(tiling);
  } else {
    mma = sums + (problem.adds_chunks(tiling) && warpgroups.epilogue < 3 ? 72 : 32);
    for_epilogue = epilogue = share(left - warpgroups.mma * mma, warpgroups.epilogue);
  }
}

std::vector<Tiling> wgmma_tilings(const TilingProblem& problem) {
  if (problem.chip.architecture != hopper || problem.multiplier != Multiplier::tensor_cores ||
      problem.element_bytes() == 8) {
    return {};
  }
  const bool has_prologue = problem.has_route({}, Route::through_shared);
  // The warps that would run a prologue load the scales.
  if (has_prologue && problem.product.arithmetic.is_scaled) return {};
  std::span<const Choice> choices = usual;
  if (has_short_chunks(problem)) choices = for_short_chunks;
  if (has_prologue) choices = for_prologues;

  std::vector<Tiling> tilings;
  for (const auto [rows, columns, warpgroups] : choices) {
    for (const int cluster_blocks : {1, 2}) {
      for (const bool is_split : {false, true}) {
        Tiling tiling{.rows = rows,
                      .columns = columns,
                      .roles = warpgroups,
                      .k = tile_k_bytes / problem.element_bytes(),
                      .cluster_blocks = cluster_blocks,
                      .is_split = is_split,
                      .threads = 128 * warpgroups.count()};
        tiling.stores_totals = problem.adds_chunks(tiling) && !has_short_chunks(problem) &&
                               warpgroups.epilogue == 0 && !fits_registers(problem, tiling);
        if (!fits_columns(problem, tiling) ||
            (cluster_blocks > 1 && (warpgroups.prologue > 0 || problem.rows() <= rows)) ||
            (is_split && !problem.may_split()) || !fits_registers(problem, tiling)) {
          continue;
        }
        add_stages(problem, tiling);
        tiling.microseconds = estimate(problem, tiling);
        tilings.push_back(tiling);
      }
    }
  }
  return tilings;
}

}  // namespace fusewise::gpu
