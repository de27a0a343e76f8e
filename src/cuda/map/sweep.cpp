// Fits a loop to sweep.cuh.

#include "cuda/map/sweep.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "cuda/codegen/skeleton.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Loop;
using kernel::Operand;
using kernel::Role;

constexpr std::string_view source =
#include "sweep.cuh.inc"
    ;

/// The widest vectors in which every bulk operand can move.
int choose_lanes(const Loop& loop) {
  int lanes = std::min(max_positions_per_thread(loop), vector_bytes);
  for (const Operand& operand : loop.operands) {
    if (is_bulk(loop, operand) && operand.strides.back() != 0)
      lanes = std::min(lanes, widest_lanes(operand));
  }

  const std::int64_t extent = loop.extents.back();
  for (; lanes > 1; lanes /= 2) {
    const auto suits = [&](const Operand& operand) {
      const Access access = choose_access(loop, operand, loop.inner(), lanes);
      return !is_bulk(loop, operand) || is_vector(access) || access == Access::broadcast;
    };
    // Each element after a row's last whole vector takes a thread of its own.
    const bool has_short_tail = loop.rank() == 1 || 8 * lanes * (extent % lanes) <= extent;
    if (has_short_tail && std::ranges::all_of(loop.operands, suits)) break;
  }
  return lanes;
}

/// Enough for each thread to have its share of the bytes that must be in flight.
int choose_steps(const Loop& loop, int lanes) {
  int loaded_bits = 0, stored_bits = 0;
  for (const Operand& operand : loop.operands) {
    if (!is_bulk(loop, operand) || operand.rereads >= 0) continue;
    (operand.role == Role::store ? stored_bits : loaded_bits) += lanes * operand.moved_bits();
  }
  // Where arithmetic is the limit, more steps spread the cost of finding a position.
  const bool is_heavy = 8 * lanes * loop.cost >= 5 * (loaded_bits + stored_bits);
  // The taps of a stencil take registers, and so leave room for fewer threads.
  const bool has_taps = std::ranges::max(loop.operands, {}, &Operand::rereads).rereads >= 0;
  const int bits_in_flight = 8 * (has_taps ? 32 : is_heavy ? 64 : 16);
  const auto wanted = static_cast<unsigned>(
      ceil_divide(bits_in_flight, std::max(loaded_bits != 0 ? loaded_bits : stored_bits, 4)));

  // An operand that the lanes share still takes a register for each step.
  const std::int64_t moving = std::ranges::count_if(loop.operands, [&](const Operand& operand) {
    return std::ranges::any_of(operand.strides, std::identity());
  });
  const unsigned most = std::bit_floor(
      std::clamp<unsigned>(max_fields_per_thread / std::max<std::int64_t>(moving, 1), 1, 16));
  return std::min(static_cast<int>(std::min(std::bit_ceil(wanted), most)),
                  max_positions_per_thread(loop) / lanes);
}

std::int64_t threads_along(const Loop& loop, std::size_t axis, std::int64_t extent, int steps) {
  if (axis != loop.inner()) return ceil_divide(extent, steps);
  return ceil_divide(extent, std::int64_t{steps} * warp_threads) * warp_threads;
}

/// The axis on which the fewest steps fall off the end, and the most loads are shared between them.
std::size_t choose_sweep_axis(const Loop& loop, int lanes, int steps) {
  std::size_t best = loop.inner();
  double best_score = 0;
  for (std::size_t axis = loop.rank(); loop.rank() > 1 && axis-- > 0;) {
    const std::int64_t extent = loop.extents[axis] / (axis == loop.inner() ? lanes : 1);
    const auto slots = static_cast<double>(threads_along(loop, axis, extent, steps) * steps);
    double score = static_cast<double>(extent) / std::max(slots, 1.0);
    for (const Operand& operand : loop.operands) {
      if (operand.strides[axis] == 0)
        score *= operand.strides.back() != 0 ? 1.25 : lanes == 1 ? 1.05 : 1;
      if (crossing_axis(loop, operand, 512) == axis) score *= 1.5;
    }
    // An outer axis must be clearly better, since it spreads a block over more of the memory.
    if (score > best_score * 1.05) best = axis, best_score = score;
  }

  return best;
}

class Sweep final : public Skeleton {
 public:
  explicit Sweep(Loop planned) : Skeleton(std::move(planned), "sweep", source) {
    const int lanes = choose_lanes(loop());
    const int steps = choose_steps(loop(), lanes);
    const std::size_t sweep_axis = choose_sweep_axis(loop(), lanes, steps);
    define("lanes", lanes);
    define("steps", steps);
    define("sweep_axis", static_cast<std::int64_t>(sweep_axis));
    for (const Operand& operand : loop().operands) {
      add_operand({.access = choose_access(loop(), operand, loop().inner(), lanes),
                   .is_step_invariant = operand.strides[sweep_axis] == 0},
                  lanes);
    }

    Shape threads = loop().extents;
    const std::int64_t vectors = threads.back() /= lanes;
    const std::int64_t sweep_extent = threads[sweep_axis];
    threads[sweep_axis] = threads_along(loop(), sweep_axis, sweep_extent, steps);
    const std::int64_t vector_threads = threads.back();
    threads.back() += loop().extents.back() % lanes;
    const std::int64_t total = element_count(threads);

    const std::int64_t blocks = ceil_divide(total, block_threads);
    Arguments& arguments = define_launch(blocks, std::max(total, loop().size()));
    arguments.add("first_block", loop().runs_backwards ? blocks - 1 : 0);
    arguments.add("threads", total);
    // In vectors, if it is the inner axis.
    arguments.add("sweep_extent", sweep_extent);
    // So many threads take so many elements of a row. Each later thread takes one of the tail.
    arguments.add("vector_threads", vector_threads);
    arguments.add("vector_elements", vectors * lanes);
    // The threads along each axis.
    arguments.add_array("extents", loop().rank(), threads, Arguments::Type::divisor);
    std::array<std::int64_t, max_rank> axes;
    std::iota(axes.begin(), axes.end(), 0);
    arguments.add_strides(loop().operands, std::span(axes).first(loop().rank()));
  }

  bool ends_backwards() const override { return loop().runs_backwards; }
  int sharing_class() const override { return 1; }

 private:
  /// A launch copies its whole parameter, unused loops included, so sweeps do not fill the limit.
  std::size_t slack_words() const override { return 6; }
};

}  // namespace

std::unique_ptr<kernel::Schedule> schedule_sweep(Loop loop) {
  return std::make_unique<Sweep>(std::move(loop));
}

}  // namespace fusewise::gpu
