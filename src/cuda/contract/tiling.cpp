#include "cuda/contract/tiling.hpp"

#include <algorithm>
#include <cmath>

namespace fusewise::gpu {
namespace {

using kernel::Factor;
using kernel::Operand;
using kernel::ProductLoop;

// Of an H100. Times are in microseconds, and rates for each of them.
constexpr double memory_byte_rate = 2.9e6, second_launch_time = 2.3, time_per_chunk = 0.034,
                 partial_sum_byte_rate = 1.4e6;
constexpr double bytes_lost_between_runs = 16;

/// The same product, as if a factor had been stored.
std::optional<Tiling> tile_with_stored(const TilingProblem& problem, const Factor& factor) {
  kernel::Loop loop = problem.loop;
  kernel::Product product = problem.product;
  product.factors[&factor - problem.product.factors.data()].is_plain = true;
  product.factors[&factor - problem.product.factors.data()].operand_count = 1;
  const Strides still = Strides::filled(loop.rank(), 0);
  for (Operand& operand :
       std::span(loop.operands).subspan(factor.first_operand, factor.operand_count))
    operand.strides = still;
  Operand& matrix =
      loop.operands[factor.first_operand] = {.bits = 8 * problem.element_bytes(), .strides = still};
  matrix.strides.back() = 1;
  matrix.strides[problem.axis_of(factor.side)] = round_up(problem.k(), vector_bytes);
  return choose_tiling({{loop, product}, problem.chip, problem.multiplier});
}

}  // namespace

TilingProblem::TilingProblem(ProductLoop parts, const Chip& target, Multiplier chosen)
    : ProductLoop(parts), chip(target), multiplier(chosen) {
  traffic.reserve(product.factors.size());
  for (const Factor& factor : product.factors) traffic.emplace_back(parts, factor);
}

bool TilingProblem::adds_chunks(const Tiling& tiling) const {
  if (product.arithmetic.is_scaled) return true;
  const bool is_ordered = product.arithmetic.dtype() != int8 && !is_tf32();
  return is_ordered && chunk_count() > 1 && !tiling.is_split && tiling.slices == 1;
}

bool TilingProblem::may_split() const {
  constexpr double max_partial_sums = 1 << 24;
  return chunk_count() > 1 && product.run_stores.empty() && !product.arithmetic.is_scaled &&
         1.0 * chunk_count() * batches() * rows() * columns() <= max_partial_sums;
}

Route TilingProblem::route_of(const Tiling& tiling, std::size_t factor) const {
  if (product.factors[factor].is_plain) return Route::plain;
  return product.factors[factor].side == tiling.side_in_registers ? Route::through_registers
                                                                  : Route::through_shared;
}

bool TilingProblem::has_route(const Tiling& tiling, Route route) const {
  for (std::size_t factor = 0; factor < traffic.size(); ++factor) {
    if (route_of(tiling, factor) == route) return true;
  }
  return false;
}

int TilingProblem::staged_bits(const Tiling& tiling, std::size_t factor) const {
  if (route_of(tiling, factor) != Route::through_registers) return 8 * element_bytes();
  return loop.operands[traffic[factor].dense_operand.value()].bits;
}

int TilingProblem::side_bytes(const Tiling& tiling, kernel::Side side) const {
  constexpr int bytes_of_banks = 128;
  const int tile_lines = side == kernel::Side::left ? tiling.rows : tiling.columns;
  return static_cast<int>(
      round_up(tile_lines * tiling.k * staged_bits(tiling, static_cast<std::size_t>(side)) / 8,
               bytes_of_banks));
}

std::int64_t TilingProblem::stage_count(const Tiling& tiling) const {
  const bool takes_one_chunk = tiling.is_split || tiling.slices > 1;
  return ceil_divide(takes_one_chunk ? chunk_length() : k(), tiling.k);
}

TilingProblem::StageTraffic TilingProblem::traffic_of(const Tiling& tiling) const {
  StageTraffic total;
  for (std::size_t i = 0; i < traffic.size(); ++i) {
    const int tile_lines = extents_of(tiling, i).lines;
    const double elements =
        1.0 * tiling.k * std::min<std::int64_t>(tile_lines, lines(product.factors[i].side));
    // Memory is slow to give less than a cache line, and gives no less than a sector.
    const double run = traffic[i].bytes * (traffic[i].is_k_major ? tiling.k : tile_lines);
    total.bytes += elements * traffic[i].bytes * (run < 128 && run > 0 ? 0.75 + 32 / run : 1);
    if (route_of(tiling, i) == Route::through_registers) continue;
    total.instructions += elements * traffic[i].instructions;
    total.words += tiling.k * tile_lines * traffic[i].words;
  }
  return total;
}

double TilingProblem::memory_time(const Tiling& tiling) const {
  // A tile of a factor that is not K-major reads a short run from each of many pages.
  const double run = traffic[1].bytes * extents_of(tiling, 1).lines;
  const double delay = traffic[1].is_k_major || run == 0 ? 1 : 1 + bytes_lost_between_runs / run;
  return delay * loop.bytes() / memory_byte_rate / outer_batches();
}

double TilingProblem::split_time() const {
  const double bytes =
      1.0 * chunk_count() * batches() * rows() * columns() * sum_count() * sum_bytes();
  return second_launch_time + time_per_chunk * chunk_count() + bytes / partial_sum_byte_rate;
}

double overlap(std::initializer_list<double> times) {
  double total = 0;
  const auto square = [](double x) { return x * x; };
  for (const double time : times) total += square(square(square(time)));
  return std::sqrt(std::sqrt(std::sqrt(total)));
}

std::optional<Tiling> choose_tiling(const TilingProblem& problem) {
  std::vector<Tiling> tilings = wgmma_tilings(problem);
  std::ranges::copy(multistage_tilings(problem), std::back_inserter(tilings));
  if (tilings.empty()) return std::nullopt;
  return std::ranges::min(tilings, {}, &Tiling::microseconds);
}

bool is_worth_a_prologue(const TilingProblem& problem, const Factor& factor) {
  const std::optional<Tiling> fused = choose_tiling(problem);
  if (!fused) return false;
  if (problem.product.arithmetic.options.path == MatmulPath::fused) return true;
  double read = 0,
         written = 1.0 * problem.element_bytes() * problem.lines(factor.side) * problem.k();
  for (const Operand& operand : problem.operands_of(factor)) read += problem.loop.bytes_of(operand);
  for (std::size_t axis = 0; axis < problem.row_axis(); ++axis) {
    const auto moves = [&](const Operand& operand) { return operand.strides[axis] != 0; };
    if (std::ranges::any_of(problem.operands_of(factor), moves))
      written *= problem.loop.extents[axis];
  }
  const std::optional<Tiling> plain = tile_with_stored(problem, factor);
  if (!plain) return true;
  // Whoever packs weights would rather not hold them unpacked.
  const double allowance = read < 0.75 * written ? 1.1 : 1;
  return fused->microseconds <= allowance * (plain->microseconds + second_launch_time +
                                             (read + written) / memory_byte_rate);
}

}  // namespace fusewise::gpu
