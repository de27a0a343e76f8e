#include "cpu/map/blocking.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "core/arena.hpp"
#include "cpu/runtime/runs.hpp"
#include "cpu/runtime/streaming.hpp"
#include "cpu/runtime/threads.hpp"

namespace fusewise::host {
namespace {

using kernel::Loop;
using kernel::Operand;
using kernel::Role;

constexpr std::int64_t min_blocks_per_thread = 4;

/// Shorter rows waste lanes. Once a row fills a register, that costs less than staging many loads.
constexpr std::int64_t min_columns = 32, register_bytes = 32, max_staged_row_bytes = 256;
/// Shorter rows that end within a cache line leave too few whole lines to stream.
constexpr std::int64_t min_unaligned_row_bytes = 512;

/// What a block holds of all its operands, if it is to stay in L1, or in L2.
constexpr std::int64_t small_block_bytes = 32 << 10;
constexpr std::int64_t big_block_bytes = 256 << 10;
/// Runs of memory this long are read at nearly full speed.
constexpr std::int64_t long_run_bytes = 1024;
/// Starting a run of memory takes as long as moving this much of it.
constexpr std::int64_t read_start_bytes = 192;
constexpr std::int64_t write_start_bytes = 512;
/// The same for an operand of a large loop that is small enough to stay in the cache.
constexpr std::int64_t cached_start_bytes = 16, max_cached_bytes = 512 << 10;

/// Whether an operand steps evenly through the axes from `first` inwards.
bool is_even_from(const Loop& loop, const Operand& operand, std::size_t first) {
  for (std::size_t axis = first; axis < loop.inner(); ++axis) {
    if (operand.strides[axis] != operand.strides[axis + 1] * loop.extents[axis + 1]) return false;
  }
  return true;
}

bool can_stage(const Operand& operand) { return operand.role == Role::load && operand.bits >= 8; }

bool is_transposed(const Operand& operand) {
  const std::int64_t inner = std::abs(operand.strides.back());
  return can_stage(operand) && inner > operand.fields &&
         std::ranges::any_of(operand.strides, [&](std::int64_t stride) {
           return stride != 0 && std::abs(stride) < inner;
         });
}

/// Of the loads that have one value for each row. Staging those costs more than streaming saves.
int broadcast_bits(const Loop& loop) {
  int bits = 0;
  for (const Operand& operand : loop.operands)
    bits += can_stage(operand) && operand.strides.back() == 0 ? operand.bits : 0;
  return bits;
}

/// Whether rows of so many columns are worth joining to the next ones along `axis`, at the cost of
/// staging the loads that do not continue there.
bool is_worth_staging(const Loop& loop, std::size_t axis, std::int64_t columns, bool is_large,
                      bool splits_lines) {
  const Operand& leader = loop.leader();
  const std::int64_t bytes = columns * leader.fields * leader.bits / 8;
  if (columns < min_columns && bytes < register_bytes) return true;

  // A broadcast load is often staged already, but a load with gaps is copied in full.
  std::int64_t staged = 0, copied = 0;
  for (const Operand& operand : loop.operands) {
    if (is_even_from(loop, operand, axis)) continue;
    ++staged;
    const bool is_big = 8 * loop.bytes_of(operand) > loop.bytes();
    if (is_big && can_stage(operand) && !is_transposed(operand)) ++copied;
  }
  if (is_large && copied > 0 && bytes >= line_bytes) return false;
  return (columns < min_columns && (staged + copied) * bytes < max_staged_row_bytes) ||
         (is_large && splits_lines && broadcast_bits(loop) <= 2 * leader.fields * leader.bits);
}

/// Joins short rows end to end. The loads that do not continue from one to the next get staged.
std::size_t choose_column_axis(const Loop& loop, bool is_large) {
  const Operand& leader = loop.leader();
  const bool is_misaligned = is_large && leader.address / 8 % line_bytes != 0;
  std::size_t axis = loop.inner();
  for (std::int64_t columns = loop.extents[axis]; axis > 0; columns *= loop.extents[--axis]) {
    const std::int64_t bytes = columns * leader.fields * leader.bits / 8;
    const bool splits_lines =
        (bytes % line_bytes != 0 || is_misaligned) && bytes < min_unaligned_row_bytes;
    const bool stages = is_worth_staging(loop, axis - 1, columns, is_large, splits_lines);
    const auto can_continue = [&](const Operand& operand) {
      return is_even_from(loop, operand, axis - 1) || (stages && can_stage(operand)) ||
             (splits_lines && is_transposed(operand));
    };
    if (!std::ranges::all_of(loop.operands, can_continue)) break;
  }
  return axis;
}

Access choose_access(const Loop& loop, const Operand& operand, std::size_t column_axis) {
  const bool stages = operand.role != Role::index &&
                      (is_transposed(operand) || !is_even_from(loop, operand, column_axis));
  return stages ? Access::staged : direct_access(operand, loop.inner());
}

/// In positions.
std::int64_t choose_block_size(const Loop& loop, const Blocking& blocking, bool crosses) {
  std::int64_t most = loop.size();
  if (blocking.threads > 1) most /= min_blocks_per_thread * blocking.threads;
  if (!blocking.stages && !blocking.is_large) return most;

  std::int64_t bits = 0;
  for (const Operand& operand : loop.operands) {
    if (operand.role != Role::index) bits += operand.bits * operand.fields;
  }
  // Beyond L2, only long runs are fast. Where operands lie in different orders, only a big block
  // has those in all of them.
  const bool is_big =
      crosses ? loop.bytes() >= 16 * big_block_bytes : blocking.is_large && !blocking.stages;
  return std::min(most, (is_big ? big_block_bytes : small_block_bytes) * 8 / bits);
}

/// About half, and a round number.
std::int64_t halve(std::int64_t extent) {
  const auto half = static_cast<std::uint64_t>(ceil_divide(extent, 2));
  return round_up(half, std::clamp<std::int64_t>(std::bit_floor(half) / 2, 1, line_bytes));
}

/// In bytes moved.
std::int64_t cost_of_starting_a_run(const Loop& loop, const Operand& operand) {
  if (operand.role == Role::store) return write_start_bytes;
  const bool stays_cached =
      loop.bytes_of(operand) < max_cached_bytes && loop.bytes() >= min_large_bytes;
  return stays_cached ? cached_start_bytes : read_start_bytes;
}

/// Halves the loop, outermost axis first, until it is small enough.
Shape cut_in_order(const Loop& loop, std::size_t column_axis, std::int64_t most_positions) {
  Shape block = loop.extents;
  for (std::size_t axis = 0; axis <= column_axis; ++axis) {
    while (block[axis] > 1 && element_count(block) > most_positions)
      block[axis] = halve(block[axis]);
  }
  return block;
}

/// The same for operands whose orders cross: each time along the axis where it costs least.
Shape cut_by_cost(const Loop& loop, std::size_t column_axis, std::int64_t most_positions) {
  Shape block = loop.extents;
  Arena<2048> arena;
  struct Moved {
    const Operand& operand;
    Axes axes;
    std::int64_t start_cost;
  };
  std::pmr::vector<Moved> moved(&arena);
  moved.reserve(loop.operands.size());
  for (const Operand& operand : loop.operands) {
    if (operand.role == Role::index) continue;
    moved.push_back({operand, axes_by_stride(operand), cost_of_starting_a_run(loop, operand)});
  }

  const auto cost_after_halving = [&](std::size_t axis) {
    if (block[axis] == 1) return std::numeric_limits<double>::infinity();
    Shape half = block;
    half[axis] = halve(block[axis]);
    double cost = 0;
    for (const auto& [operand, axes, start_cost] : moved) {
      const Runs runs(operand, axes, half);
      cost += static_cast<double>(runs.count()) * static_cast<double>(start_cost + runs.bytes());
    }
    return cost / static_cast<double>(element_count(half));
  };
  std::array<double, max_rank> costs{};
  while (element_count(block) > most_positions) {
    for (std::size_t axis = 0; axis <= column_axis; ++axis) costs[axis] = cost_after_halving(axis);
    const auto best = std::min_element(&costs[0], &costs[column_axis] + 1) - costs.data();
    if (block[best] == 1) break;
    block[best] = halve(block[best]);
  }
  return block;
}

/// Orders the blocks so that each shares cache lines and pages with the one before, in any operand.
void sort_by_distance(Axes& order, const Loop& loop, const Shape& block) {
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t axis) {
    std::int64_t nearest = max_size;
    for (const Operand& operand : loop.operands) {
      if (operand.strides[axis] == 0 || 8 * loop.bytes_of(operand) < loop.size()) continue;
      nearest = std::min(nearest, std::abs(operand.strides[axis]) * operand.bits * block[axis]);
    }
    return nearest;
  });
}

}  // namespace

Blocking::Blocking(const Loop& loop) : block(loop.extents) {
  const std::int64_t bytes = loop.bytes();
  is_large = bytes >= min_large_bytes;
  column_axis = choose_column_axis(loop, is_large);
  accesses.reserve(loop.operands.size());
  for (const Operand& operand : loop.operands) {
    accesses.push_back(choose_access(loop, operand, column_axis));
    stages = stages || accesses.back() == Access::staged;
  }
  threads = choose_threads(
      loop, std::ranges::count_if(accesses, [](Access a) { return a >= Access::strided; }));

  if (threads == 1 && std::max(bytes, loop.size()) <= small_block_bytes) return;

  const bool crosses = std::ranges::any_of(loop.operands, [&](const Operand& operand) {
    return crossing_axis(loop, operand, long_run_bytes).has_value();
  });
  const std::int64_t size = choose_block_size(loop, *this, crosses);
  block = (crosses ? cut_by_cost : cut_in_order)(loop, column_axis, size);
  for (std::size_t axis = 0; axis < loop.rank(); ++axis) {
    if (block[axis] == loop.extents[axis]) continue;
    order.push_back(static_cast<std::int64_t>(axis));
    block_count *= ceil_divide(loop.extents[axis], block[axis]);
  }
  // In cache, threads that keep to the output's order share none of its lines.
  if (is_large && crosses) sort_by_distance(order, loop, block);
  if (is_large && !crosses) read_ahead = ReadAhead(loop);
  threads = static_cast<int>(std::min<std::int64_t>(threads, block_count));
  if (column_axis > 0) most_lanes = Lanes::most_in(columns_of(loop.extents));
}

}  // namespace fusewise::host
