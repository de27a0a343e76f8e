#include "cpu/reduce/row_schedule.hpp"

#include <numeric>

#include "cpu/codegen/print_kernel.hpp"
#include "cpu/reduce/partials.hpp"
#include "cpu/reduce/print_combine.hpp"
#include "cpu/reduce/print_reducing_kernel.hpp"
#include "cpu/runtime/runs.hpp"
#include "cpu/runtime/target.hpp"

namespace fusewise::host {
namespace {

using kernel::Operand;

/// Rows this short are quicker taken across, whatever that does to the loads.
constexpr std::int64_t max_transposed_length = 4;

kernel::Loop arranged(kernel::Loop loop) {
  if (loop.summed_rows() > 1) {
    // The rows of a run are then neighbours in a batch.
    swap_axes(loop, 0, loop.inner() - 1);
    return loop;
  }
  const auto has_fields = [](const Operand& operand) { return operand.fields > 1; };
  if (!loop.is_across() && loop.extents.back() <= max_transposed_length &&
      loop.extents[loop.inner() - 1] > loop.extents.back() &&
      std::ranges::none_of(loop.operands, has_fields)) {
    turn_rows(loop);
  }
  return loop;
}

}  // namespace

RowSchedule::RowSchedule(kernel::Loop planned, kernel::Nest nest)
    : Schedule(arranged(std::move(planned))),
      nest_(std::move(nest)),
      batching_(loop(), nest_),
      sums_(loop(), batching_.stride) {
  choose_addressing();
  unrolling_ = {loop(), by_element_.accesses};
  lay_out_buffers();
  const auto is_per_row = [&](const Operand& operand) { return loop().is_per_row(operand); };
  if (!loop().checks && std::ranges::none_of(loop().operands, is_per_row))
    min_rows_ = target().vector_bits / 32;
}

void RowSchedule::choose_addressing() {
  const std::size_t count = loop().operands.size() + nest_.slots.size();
  for (Addressing* addressing : {&by_element_, &by_row_}) {
    addressing->accesses.reserve(count);
    addressing->steps.resize(2 * count);
  }
  const auto add = [&](Addressing& addressing, Access access, std::int64_t row,
                       std::int64_t column) {
    addressing.steps[addressing.accesses.size()] = row;
    addressing.steps[count + addressing.accesses.size()] = column;
    addressing.accesses.push_back(access);
  };

  for (const Operand& operand : sums_.operands()) {
    const auto step = [&](std::size_t axis) {
      const bool repeats = operand.repeat > 1 && axis == loop().reduced;
      return repeats ? 0 : operand.strides[axis] * operand.kernel_address_step();
    };
    if (operand.repeat > 1) period_ = std::gcd(period_, operand.repeat);
    const std::size_t inner = loop().inner(), batch_axis = batching_.batch_axis;
    const bool is_invariant = step(inner) == 0;
    add(by_element_, is_invariant ? Access::broadcast : direct_access(operand, inner),
        step(inner - 1), step(inner));
    // A batch may start within a byte, and a lone row's store has no stride.
    const bool is_irregular =
        operand.bits == 4 || (operand.role == kernel::Role::store && step(batch_axis) == 0);
    const std::optional<std::size_t> planes = plane_axis(loop());
    plane_steps_.push_back(planes ? step(*planes) : 0);
    add(by_row_, is_irregular ? Access::strided : direct_access(operand, batch_axis),
        plane_steps_.back(), step(batch_axis));
  }
  for (std::size_t slot = 0; slot < nest_.slots.size(); ++slot) {
    const std::int64_t bytes = nest_.slots[slot].bits / 8;
    const bool is_accumulator = slot < nest_.first_row_value, is_kept = slot >= nest_.first_kept;
    add(by_row_, Access::contiguous, batching_.width * bytes, bytes);
    plane_steps_.push_back(batching_.width * bytes *
                           (is_kept && !batching_.is_across ? batching_.length : 1));
    if (is_kept) {
      add(by_element_, Access::contiguous,
          (batching_.is_across ? batching_.pitch : batching_.length) * bytes, bytes);
    } else if (is_accumulator || batching_.is_across) {
      add(by_element_, Access::contiguous, 0, bytes);  // `Partials` sets the row step.
    } else {
      add(by_element_, Access::broadcast, bytes, 0);
    }
  }
}

void RowSchedule::lay_out_buffers() {
  const std::int64_t kept =
      batching_.keeps_values ? Partials::size_for(batching_, batching_.length) : 0;
  slot_offsets_.reserve(nest_.slots.size());
  for (const kernel::Slot& slot : nest_.slots) {
    const std::int64_t values = slot_offsets_.size() < nest_.first_kept ? batching_.pitch : kept;
    slot_offsets_.push_back(batch_bytes_);
    batch_bytes_ += round_up(values * slot.bits / 8, line_bytes);
  }

  const auto add_level = [&](std::int64_t capacity, std::int64_t span) {
    levels_.push_back({partials_bytes_, capacity, span});
    partials_bytes_ += round_up(
        Partials::size_for(batching_, capacity) * bytes_of(nest_.accumulators()), line_bytes);
  };
  // Along rows, a reducing kernel leaves a whole vector of even the shortest.
  add_level(std::max(batching_.tile, batching_.is_across ? 1 : max_lanes), batching_.tile);
  while (levels_.back().span < batching_.length) {
    // The second level takes as many tiles as a reducing kernel does, for when that cannot run.
    const std::int64_t fan_in = levels_.size() == 1   ? Unrolling::max_radix
                                : batching_.is_across ? wide_radix
                                                      : max_parts;
    add_level(fan_in, fan_in * levels_.back().span);
  }
}

/// Reading a row again takes less of the cache than keeping it does, unless its loads are slow.
kernel::Keeping RowSchedule::keeping() const {
  if (!batching_.keeps_values) return kernel::Keeping::nothing;
  const bool has_slow_loads = std::ranges::any_of(
      by_element_.accesses, [](Access access) { return access > Access::reversed; });
  return has_slow_loads ? kernel::Keeping::all_values : kernel::Keeping::costly_values;
}

void RowSchedule::add_class(Key& key) const {
  key.add(batching_.is_across, batching_.keeps_values, batching_.is_large, batching_.read_ahead,
          batching_.later_read_ahead, batching_.most_lanes(), unrolling_.longest(),
          Unrolling::short_length(batching_));
  sums_.add_class(key);
  for (std::size_t i = 0; i < loop().operands.size(); ++i) {
    key.add(by_element_.accesses[i], by_element_.steps[i] == 0);
    if (loop().is_per_row(loop().operands[i])) key.add(by_row_.accesses[i]);
  }
}

std::string RowSchedule::describe() const {
  const std::size_t count = nest_.usual_count();
  return fmt::format(
      "{} pass{} {} rows{}, batches of {} in tiles of {} on {} thread{}{}, {}-bit vectors{}{};{}",
      count, count == 1 ? "" : "es", batching_.is_across ? "across" : "along",
      batching_.keeps_values ? ", keeping values" : "", batching_.rows(), batching_.tile,
      batching_.threads, batching_.threads == 1 ? "" : "s",
      batching_.part != 0 ? " that share each" : "", target().vector_bits,
      batching_.read_ahead.is_empty() ? "" : ", reading ahead",
      batching_.is_large ? ", may stream" : "",
      describe_accesses(loop().operands, by_element_.accesses));
}

std::string RowSchedule::print(std::span<const ir::Program> programs,
                               std::size_t scalar_words) const {
  std::vector<Operand> operands = loop().operands;
  for (Operand& operand : operands) {
    if (operand.summed_rows > 1) operand.strides = {};  // It is in a buffer, as a slot is.
  }
  for (const kernel::Slot& slot : nest_.slots)
    operands.push_back({.bits = slot.bits, .strides = {}});

  LlvmText text;
  const auto print_if_needed = [&](std::size_t number, const Addressing& addressing,
                                   ReadAhead read_ahead = {}) {
    if (programs[number].stores.empty()) return;
    const std::size_t count = nest_.regions.size();
    const bool is_rare = number >= kernel::row_program(nest_.usual_count()) &&
                         number != kernel::last_row_program(count, false) &&
                         number != kernel::deciding_program(count);
    const int most_lanes = &addressing == &by_element_ ? batching_.most_lanes() : Lanes::unlimited;
    // One register at a time is quickest to compile.
    print_kernel(text, number, programs[number], operands, addressing.accesses, read_ahead,
                 scalar_words, is_rare ? 1 : most_lanes);
  };
  for (std::size_t pass = 0; pass < nest_.regions.size(); ++pass) {
    const ReadAhead read_ahead = pass == 0 ? batching_.read_ahead : batching_.later_read_ahead;
    print_if_needed(kernel::row_program(pass), by_row_);
    print_if_needed(kernel::element_program(pass), by_element_, read_ahead);
    const std::span<const kernel::Slot> accumulators = nest_.accumulators_of(pass);
    if (accumulators.empty()) continue;
    const ir::Program& elements = programs[kernel::element_program(pass)];
    const ir::Program& combining = programs[kernel::combining_program(pass)];
    const bool is_along = !batching_.is_across, is_ordered = nest_.regions[pass].is_ordered;
    print_combine(text, kernel::combining_program(pass), {combining, accumulators, 2, is_along});
    print_combine(text, number_of(by_many, nest_, pass),
                  {combining, accumulators, wide_radix, is_along});
    if (is_along && !is_ordered) {
      print_combine(text, number_of(by_parts, nest_, pass),
                    {combining, accumulators, wide_radix, false});
    }
    if (pass < nest_.usual_count() && unrolling_.longest() != 0 &&
        suits_reducing_kernel(elements, combining, nest_)) {
      print_reducing_kernel(
          text, number_of(reducing_kernel, nest_, pass), elements,
          {combining, accumulators, unrolling_.radix(accumulators), is_along && is_ordered},
          batching_, read_ahead, operands, by_element_.accesses, scalar_words);
    }
  }
  for (std::size_t number = kernel::row_program(nest_.regions.size()); number < programs.size();
       ++number) {
    print_if_needed(number, by_row_);
  }
  sums_.print(text, first_sum());
  return text.finish();
}

}  // namespace fusewise::host
