#include "cpu/reduce/unrolling.hpp"

#include "cpu/reduce/print_tree.hpp"

namespace fusewise::host {
namespace {

/// Smaller loops would gain less than the compiling costs.
constexpr std::int64_t min_size = 4096;

}  // namespace

Unrolling::Unrolling(const kernel::Loop& loop, std::span<const Access> accesses)
    : is_across_(loop.is_across()) {
  if (loop.size() < min_size) return;
  for (std::size_t i = 0; i < loop.operands.size(); ++i) {
    const kernel::Operand& operand = loop.operands[i];
    if (operand.role != kernel::Role::load || loop.is_per_row(operand)) continue;
    if (accesses[i] == Access::strided || operand.bits == 4 || operand.repeat > 1) return;
    loads_.push_back({i, loop.footprint_of(operand).range().moved_by(-operand.address)});
  }
  longest_ = static_cast<int>(
      std::min(power_at_least(loop.row_length()), max_radix * (is_across_ ? 1 : max_lanes)));
}

int Unrolling::radix(std::span<const kernel::Slot> accumulators) const {
  return is_across_ ? longest_
                    : std::clamp(longest_ / accumulator_lanes(accumulators), 1, max_radix);
}

std::int64_t Unrolling::count_partials(std::span<const kernel::Slot> accumulators,
                                       std::int64_t count) const {
  return round_up(ceil_divide(count, radix(accumulators)),
                  is_across_ ? 1 : accumulator_lanes(accumulators));
}

bool Unrolling::stays_within(std::span<const kernel::Slot> accumulators,
                             std::span<const std::uint64_t> origins,
                             std::span<const std::uint64_t> addresses,
                             std::span<const std::int64_t> steps, std::int64_t rows,
                             std::int64_t columns) const {
  const int unit = accumulator_lanes(accumulators) * (is_across_ ? 1 : radix(accumulators));
  return std::ranges::all_of(loads_, [&](const Load& load) {
    const std::size_t i = load.operand;
    const std::int64_t in_first_row = static_cast<std::int64_t>(addresses[i] - origins[i]) +
                                      (round_up(columns, unit) - 1) * steps[addresses.size() + i];
    const std::int64_t in_last_row = in_first_row + (rows - 1) * steps[i];
    return 8 * std::min(in_first_row, in_last_row) >= load.range.begin &&
           8 * std::max(in_first_row, in_last_row) < load.range.end;
  });
}

}  // namespace fusewise::host
