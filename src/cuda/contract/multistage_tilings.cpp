// The tilings that multistage.cuh can take.

#include <algorithm>
#include <bit>

#include "cuda/contract/multistage.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Side;

constexpr int min_threads = 128, max_threads = 256, max_slices = 16;
/// Of the operands of prologues, in each thread.
constexpr int max_held_words = 48;

int unit_threads(const TilingProblem& problem) {
  return problem.uses_tensor_cores() ? warp_threads : 1;
}

int accumulator_words(const TilingProblem& problem, Unit unit) {
  return unit.rows * unit.columns / unit_threads(problem) * problem.sum_bytes() / 4 *
         (problem.product.arithmetic.is_scaled ? 2 : 1);
}

/// The least and squarest unit with which the tile takes few enough threads.
bool choose_unit(const TilingProblem& problem, Tiling& tiling) {
  Unit& unit = std::get<Unit>(tiling.roles);
  const bool uses_wgmma = unit.uses_wgmma;
  unit = {1, 1};
  if (problem.uses_tensor_cores()) unit = tiling.rows < 16 ? Unit{8, 16} : Unit{16, 8};
  // No two warps compute the same elements.
  if (tiling.side_in_registers == Side::left) unit = {16, tiling.columns};
  if (tiling.side_in_registers == Side::right) unit = {tiling.rows, 16 * problem.sum_count()};
  unit.uses_wgmma = uses_wgmma;
  if (unit.rows > tiling.rows || unit.columns > tiling.columns) return false;
  // Larger units read less from shared memory, so a small tile has only a warp for each scheduler.
  const auto has_too_many = [&] {
    const int threads = busy_threads(problem, tiling);
    if (tiling.side_in_registers) return threads > max_threads;
    return threads > max_threads ||
           (threads > min_threads && unit.rows * unit.columns < 32 * unit_threads(problem) &&
            !problem.has_route(tiling, Route::through_shared));
  };
  while (has_too_many()) {
    const bool widens =
        unit.columns < tiling.columns && (unit.columns <= unit.rows || unit.rows == tiling.rows);
    (widens ? unit.columns : unit.rows) *= 2;
  }
  tiling.threads = std::max<int>(
      std::bit_ceil<unsigned>(std::max(busy_threads(problem, tiling), tiling.columns)),
      problem.has_route(tiling, Route::through_shared) ? max_threads : min_threads);
  const int most = problem.multiplier == Multiplier::replay ? 4 : 128;
  // A warpgroup multiplies together, and by all of the other side.
  const bool has_whole_warpgroups =
      busy_threads(problem, tiling) == tiling.threads && tiling.slices == 1;
  if (uses_wgmma && !has_whole_warpgroups) return false;
  return unit.rows <= tiling.rows && accumulator_words(problem, unit) <= most;
}

/// A warp's unrolled stage must fit the instruction cache, and its scales the registers.
bool fits_register_prologue(const TilingProblem& problem, const Tiling& tiling) {
  constexpr int max_cost = 2048, max_words = 16;
  const Unit unit = std::get<Unit>(tiling.roles);
  const std::size_t factor = tiling.side_in_registers == Side::left ? 0 : 1;
  const int elements = (factor == 0 ? unit.rows : unit.columns) * tiling.k;
  return elements / warp_threads * (problem.product.factors[factor].cost + 2) <= max_cost &&
         elements * problem.traffic[factor].other_words / 8 <= max_words;
}

bool may_compute_in_registers(const TilingProblem& problem, Side side) {
  if (!problem.uses_tensor_cores() || problem.element_bytes() != 2) return false;
  const auto bits_of = [&](const FactorTraffic& traffic) {
    return traffic.dense_operand ? problem.loop.operands[*traffic.dense_operand].bits : 0;
  };
  const int bits = bits_of(problem.traffic[static_cast<std::size_t>(side)]);
  return bits != 0 && (side == Side::left || bits == bits_of(problem.traffic.back()));
}

/// Long stages need few barriers, and many keep much in flight.
bool choose_stages(const TilingProblem& problem, Tiling& tiling) {
  constexpr int good_stage_bytes = 24 << 10, max_line_bytes = 512, max_stages = 8;
  const int bytes = problem.element_bytes();
  const int min_k = problem.multiplier == Multiplier::replay
                        ? 32
                        : (std::get<Unit>(tiling.roles).uses_wgmma ? 128 : 64) / bytes;
  const int least_bits = std::min(problem.staged_bits(tiling, 0), problem.staged_bits(tiling, 1));
  const auto holds = [&] {
    if (tiling.side_in_registers &&
        (problem.k() % tiling.k != 0 || !fits_register_prologue(problem, tiling)))
      return false;
    return problem.traffic_of(tiling).words * tiling.slices <= max_held_words * tiling.threads;
  };
  const auto stage_bytes = [&] { return tiling.slices * problem.slice_bytes(tiling); };
  const bool has_prologue = problem.has_route(tiling, Route::through_shared);
  const int totals = shared_total_bytes(problem, tiling);
  const int most_bytes = std::min(
      has_prologue || tiling.threads == max_threads ? 2 * good_stage_bytes : good_stage_bytes,
      (problem.chip.shared_bytes - totals) / (totals > 0 ? 3 : 2));
  tiling.k = std::min(8 * max_line_bytes / least_bits, problem.chunk_length());
  while (tiling.k > min_k &&
         (stage_bytes() > most_bytes || tiling.k >= 2 * problem.k() || !holds()))
    tiling.k /= 2;

  // A block that has a multiprocessor to itself leaves half for the kernel after it.
  const std::int64_t blocks = ceil_divide(problem.tiles(tiling), problem.chip.multiprocessors);
  const int sharers =
      std::min<int>(std::clamp<std::int64_t>(blocks, 2, 3), resident_blocks(problem, tiling));
  const int room = problem.chip.shared_bytes / sharers - 1024 - totals;
  // Long arithmetic hides the latency of few stages, and a prologue runs only one ahead.
  const bool is_large = tiling.rows * tiling.columns > 64 * 64;
  tiling.stages = std::clamp(room / stage_bytes(), 2, has_prologue ? 3 : is_large ? 4 : max_stages);
  const int sums = tiling.slices * tiling.rows * sums_pitch(tiling) * problem.sum_bytes();
  tiling.shared_bytes =
      std::max(tiling.stages * stage_bytes() + totals, tiling.is_split ? 0 : sums);
  return holds() && tiling.shared_bytes <= problem.chip.shared_bytes;
}

}  // namespace

int busy_threads(const TilingProblem& problem, const Tiling& tiling) {
  const Unit unit = std::get<Unit>(tiling.roles);
  return tiling.slices * tiling.rows / unit.rows * tiling.columns / unit.columns *
         unit_threads(problem);
}

int shared_total_bytes(const TilingProblem& problem, const Tiling& tiling) {
  const int words = accumulator_words(problem, std::get<Unit>(tiling.roles));
  const bool is_needed =
      problem.adds_chunks(tiling) && !problem.product.arithmetic.is_scaled && words > 64;
  return is_needed ? 4 * words * tiling.threads : 0;
}

int resident_blocks(const TilingProblem& problem, const Tiling& tiling) {
  constexpr int registers = 1 << 16;
  const int sums = accumulator_words(problem, std::get<Unit>(tiling.roles)) *
                   (problem.adds_chunks(tiling) ? 2 : 1);
  const int wanted = sums > 64 || problem.multiplier == Multiplier::replay ? 256 : 128;
  return registers / (wanted * tiling.threads);
}

std::vector<Tiling> multistage_tilings(const TilingProblem& problem) {
  // Hopper's `mma.sync` would give 8-bit floats other bits than its wgmma does.
  const DType dtype = problem.product.format.dtypes.front();
  if (dtype == float8_e4m3fn || dtype == float8_e5m2) return {};

  const int least = problem.uses_tensor_cores() ? 8 : 1;
  const int least_columns =
      problem.product.run_stores.empty() ? least * problem.sum_count() : kernel::run_length;
  const std::int64_t most_rows = std::max<std::int64_t>(2 * problem.rows() - 1, least);
  const std::int64_t most_columns =
      std::max<std::int64_t>(2 * problem.columns() * problem.sum_count() - 1, 2 * least_columns);
  const bool may_slice = problem.chunk_count() > 1 && problem.chunk_count() <= max_slices &&
                         !problem.product.arithmetic.is_scaled;
  std::vector<Tiling> tilings;
  const auto consider = [&](Tiling tiling) {
    if (!choose_unit(problem, tiling) || !choose_stages(problem, tiling)) return;
    tiling.microseconds = estimate_multistage(problem, tiling);
    tilings.push_back(tiling);
  };
  const auto consider_routes = [&](Tiling tiling) {
    consider(tiling);
    for (const Side side : kernel::sides) {
      tiling.side_in_registers = side;
      if (!may_compute_in_registers(problem, side)) continue;
      const int other_lines = side == Side::left ? tiling.columns : tiling.rows;
      const bool suits_wgmma = problem.chip.architecture == hopper && other_lines >= 16 &&
                               is_k_major(problem, opposite(side));
      for (const bool uses_wgmma : {false, true}) {
        std::get<Unit>(tiling.roles).uses_wgmma = uses_wgmma;
        if (!uses_wgmma || suits_wgmma) consider(tiling);
      }
    }
  };
  for (int rows = least; rows <= 256 && rows <= most_rows; rows *= 2) {
    for (int columns = least_columns; columns <= 256 && columns <= most_columns; columns *= 2) {
      const Tiling tiling{.rows = rows, .columns = columns, .roles = Unit{}};
      consider_routes(tiling);
      if (problem.tiles(tiling) > 8 * std::int64_t{problem.chip.multiprocessors}) continue;
      Tiling sliced = tiling, split = tiling;
      sliced.slices = static_cast<int>(problem.chunk_count());
      split.is_split = true;
      if (may_slice) consider_routes(sliced);
      if (problem.may_split()) consider_routes(split);
    }
  }
  return tilings;
}

}  // namespace fusewise::gpu
