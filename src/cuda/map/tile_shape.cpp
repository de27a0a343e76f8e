#include "cuda/map/tile_shape.hpp"

#include <algorithm>

#include "core/layout.hpp"
#include "cuda/runtime/chip.hpp"

namespace fusewise::gpu {
namespace {

constexpr int max_side = 512;
constexpr int max_shared_bytes = 47 << 10;

/// A generous bound, padding and offsets included.
int shared_bytes(const TileProblem& problem, const TileShape& tile) {
  const auto [x, y, z] = tile.sides;
  const std::array padded_rows{0, z * std::max(y, 32), std::max(z, 32)};
  int bytes = problem.operands * (x + y + z) * 8;
  for (std::size_t m = 1; m < 3; ++m) {
    const TileProblem::Mode& mode = problem.modes[m];
    bytes += tile.volume() * mode.staged_bytes + (padded_rows[m] + 2) * 12 * mode.staged;
  }
  return bytes;
}

bool is_valid(const TileProblem& problem, const TileShape& tile) {
  for (std::size_t m = 0; m < 3; ++m) {
    const TileProblem::Mode& mode = problem.modes[m];
    const std::int64_t useful =
        m == 2 && mode.size == 1 ? 1 : std::max<std::int64_t>(2 * mode.size, 16);
    if (tile.sides[m] < mode.lanes || tile.sides[m] > std::min<std::int64_t>(useful, max_side) ||
        tile.volume() < block_threads * mode.lanes) {
      return false;
    }
  }
  return 4 * tile.halo <= tile.sides[0] && shared_bytes(problem, tile) <= max_shared_bytes;
}

/// Time lost, as a share of the least possible. The weights are fitted to the cliff finder's cases
/// on an H100.
double estimate_loss(const TileProblem& problem, const TileShape& tile) {
  // The bytes that each end of a run wastes.
  constexpr double per_run = 20, per_overlapped_store = 24, per_split_store = 72;
  constexpr double per_idle_slot = 0.06, setup_bytes_per_thread = 1.5, per_register = 0.0065;

  const bool splits =
      problem.has_misaligned_rows || tile.sides[0] * problem.output_bytes % sector_bytes != 0;
  const double per_store = tile.halo != 0 ? per_overlapped_store
                           : splits       ? per_split_store
                                          : per_run;
  double slots = 1, wasted_bytes = 0;
  for (std::size_t m = 0; m < 3; ++m) {
    const TileProblem::Mode& mode = problem.modes[m];
    const std::int64_t tiles = tile.count(m, mode.size);
    slots *= static_cast<double>(tiles * tile.sides[m]) / static_cast<double>(mode.size);
    if (tiles == 1) continue;

    wasted_bytes += (mode.loads * per_run + mode.stores * per_store) / tile.advance(m);
  }
  const double positions = static_cast<double>(tile.volume()) / block_threads;
  return (wasted_bytes + slots * setup_bytes_per_thread / positions) / problem.bytes +
         (slots - 1) * per_idle_slot + positions * problem.loaded_words * per_register;
}

int count_resident_blocks(const TileProblem& problem, const TileShape& tile) {
  constexpr int multiprocessor_registers = 64 << 10, multiprocessor_shared_bytes = 227 << 10;
  constexpr int base_registers = 32;
  const double loaded = problem.loaded_words * tile.volume() / block_threads;
  const int registers = base_registers + static_cast<int>(loaded) + std::min(problem.cost, 64);
  const int by_registers = multiprocessor_registers / block_threads / registers;
  return std::max(std::min(by_registers, multiprocessor_shared_bytes / shared_bytes(problem, tile)),
                  1);
}

}  // namespace

std::int64_t TileShape::count(std::size_t mode, std::int64_t size) const {
  return ceil_divide(size, advance(mode));
}

std::optional<TileShape> choose_tile_shape(const TileProblem& problem) {
  std::optional<TileShape> best;
  double least_loss = 0;
  const auto consider = [&](const TileShape& tile) {
    if (!is_valid(problem, tile)) return;
    const double loss = estimate_loss(problem, tile);

    if (!best || loss < least_loss) best = tile, least_loss = loss;
  };
  const TileProblem::Mode &second = problem.modes[1], &third = problem.modes[2];
  // Threads with few positions are a last resort.
  constexpr int few_positions = 4;
  for (int positions = problem.max_positions_per_thread; positions > (best ? few_positions : 0);
       positions /= 2) {
    const int volume = positions * block_threads;
    for (int x = 2; x <= max_side; x *= 2) {
      for (int y = std::min(volume / x, max_side); y >= 2; y /= 2) {
        const std::array sides{x, y, volume / (x * y)};
        // Leftover axes only fill a tile that the first two modes cannot.
        if (third.staged == 0 && sides[2] > 1 && y < std::min<std::int64_t>(second.size, max_side))
          break;
        consider({sides});
        if (problem.halo != 0) consider({sides, problem.halo});
      }
    }
  }
  if (best) best->resident_blocks = count_resident_blocks(problem, *best);
  return best;
}

}  // namespace fusewise::gpu
