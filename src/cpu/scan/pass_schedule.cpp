#include "cpu/scan/pass_schedule.hpp"

#include <cstring>

#include "cpu/codegen/print_kernel.hpp"
#include "cpu/reduce/partials.hpp"
#include "cpu/runtime/runs.hpp"
#include "cpu/runtime/streaming.hpp"

namespace fusewise::host {
namespace {

using kernel::Operand;

/// It combines values that have one position in different buffers.
constexpr std::size_t combining_function = kernel::combining_program(0);

std::size_t number_of(Sweep sweep) {
  return kernel::last_row_program(1, false) + 1 + static_cast<std::size_t>(sweep);
}

}  // namespace

PassSchedule::PassSchedule(kernel::Loop planned, kernel::Nest nest)
    : Schedule(std::move(planned)),
      nest_(std::move(nest)),
      is_large_(loop().scans && loop().bytes() >= min_large_bytes) {}

void PassSchedule::set_batches(std::int64_t width, std::int64_t pitch) {
  width_ = width;
  pitch_ = pitch;
  const std::size_t inner = loop().inner(), count = loop().operands.size() + nest_.slots.size();
  steps_.resize(2 * count);
  const auto add = [&](Access access, std::int64_t row, std::int64_t column) {
    steps_[accesses_.size()] = row;
    steps_[count + accesses_.size()] = column;
    accesses_.push_back(access);
  };
  for (const Operand& operand : loop().operands) {
    const bool is_lone_store = operand.role == kernel::Role::store && operand.strides[inner] == 0;
    add(is_lone_store ? Access::strided : direct_access(operand, inner),
        operand.strides[inner - 1] * operand.kernel_address_step(),
        operand.strides[inner] * operand.kernel_address_step());
  }
  for (const kernel::Slot& slot : nest_.slots)
    add(Access::contiguous, pitch * slot.bits / 8, slot.bits / 8);
  // Across rows, only a batch of all the neighbours goes through memory in order.
  if (is_large_ && (!loop().is_across() || width == loop().extents.back()))
    read_ahead_ = ReadAhead(loop());
}

std::int64_t PassSchedule::batch_count() const {
  const std::int64_t neighbours = loop().extents[batch_axis()];
  return loop().size() / loop().row_length() / neighbours * ceil_divide(neighbours, width_);
}

int PassSchedule::most_lanes() const {
  return Lanes::most_in(loop().is_across() ? width_ : loop().row_length());
}

void PassSchedule::add_class(Key& key) const {
  key.add(loop().is_across(), read_ahead_, most_lanes());
  for (const Access access : accesses_) key.add(access);
}

std::string PassSchedule::describe_accesses() const {
  return host::describe_accesses(loop().operands, accesses_);
}

std::string PassSchedule::print(std::span<const ir::Program> programs,
                                std::size_t scalar_words) const {
  std::vector<Operand> operands = loop().operands;
  for (const kernel::Slot& slot : nest_.slots)
    operands.push_back({.bits = slot.bits, .strides = {}});

  LlvmText text;
  for (std::size_t number = 0; number < programs.size(); ++number) {
    if (number == combining_function || programs[number].stores.empty()) continue;
    print_kernel(text, number, programs[number], operands, accesses_, read_ahead_, scalar_words,
                 most_lanes());
  }
  Tree tree{programs[combining_function], nest_.accumulators(), 2, false};
  print_sweep(text, combining_function, tree, Sweep::up);
  tree.joins_neighbours = !loop().is_across();
  for (const Sweep sweep : {Sweep::up, Sweep::down, Sweep::last}) {
    if (loop().scans && (sweep != Sweep::up || tree.joins_neighbours))
      print_sweep(text, number_of(sweep), tree, sweep);
  }
  return text.finish();
}

PassSchedule::Worker::Worker(const PassSchedule& schedule, const kernel::Code& code,
                             std::span<const std::uint64_t> words)
    : schedule_(schedule),
      loop_(schedule.loop()),
      code_(static_cast<const MachineCode&>(code)),
      words_(words),
      starts_(loop_.operands.size(), &arena_),
      addresses_(starts_.size() + 3 * schedule.nest_.slots.size(), &arena_) {
  const std::int64_t columns = loop_.is_across() ? schedule.width_ : loop_.row_length();
  if (schedule.is_large_) streaming_ = streaming_stores(loop_, words, columns);
}

PassSchedule::Worker::~Worker() {
  if (streaming_ != 0) finish_streaming();
}

void PassSchedule::Worker::move_to(std::int64_t batch) {
  std::copy_n(words_.begin(), starts_.size(), starts_.begin());
  for (std::size_t axis = loop_.rank(); axis-- > 0;) {
    if (axis == loop_.reduced) continue;
    const std::int64_t size = axis == schedule_.batch_axis() ? schedule_.width_ : 1;
    const std::int64_t count = ceil_divide(loop_.extents[axis], size), first = batch % count * size;
    batch /= count;
    advance(starts_, loop_.operands, axis, first);
    if (axis == schedule_.batch_axis()) width_ = std::min(size, loop_.extents[axis] - first);
  }
}

std::uintptr_t PassSchedule::Worker::address_of(std::size_t slot, Values values) const {
  const std::span<const kernel::Slot> slots = schedule_.nest_.slots;
  return values.buffer + values.size * bytes_of(slots.first(slot)) +
         values.position * (slots[slot].bits / 8);
}

void PassSchedule::Worker::run(std::size_t program, std::int64_t first, std::int64_t count,
                               Values slots) {
  std::ranges::copy(starts_, addresses_.begin());
  advance(addresses_, loop_.operands, loop_.row_axis(), first);
  for (std::size_t slot = 0; slot < schedule_.nest_.slots.size(); ++slot)
    addresses_[starts_.size() + slot] = address_of(slot, slots);
  code_.function(program)(addresses_.data(), words_.data() + starts_.size(),
                          schedule_.steps_.data(), loop_.is_across() ? count : width_,
                          loop_.is_across() ? width_ : count, streaming_, &queue_);
}

void PassSchedule::Worker::run_first_row(std::size_t program, Values slots) {
  const std::int64_t width = std::exchange(width_, 1);
  run(program, 0, 1, slots);
  width_ = width;
}

void PassSchedule::Worker::call(std::size_t function, std::array<Values, 3> sets, std::int64_t rows,
                                std::int64_t columns) {
  const std::size_t count = schedule_.nest_.accumulators().size();
  for (std::size_t slot = 0; slot < count; ++slot) {
    for (std::size_t set = 0; set < sets.size(); ++set)
      addresses_[set * count + slot] = address_of(slot, sets[set]);
  }
  code_.function(function)(addresses_.data(), nullptr, &schedule_.pitch_, rows, columns, 0,
                           &queue_);
}

void PassSchedule::Worker::sweep(Sweep sweep, Values children, Values parents, std::int64_t pairs) {
  const std::array sets{children, children + schedule_.pitch_, parents};
  // Across rows, the way up is only to combine.
  loop_.is_across()
      ? call(sweep == Sweep::up ? combining_function : number_of(sweep), sets, pairs, width_)
      : call(number_of(sweep), sets, 1, pairs);
}

void PassSchedule::Worker::combine(Values left, Values right, Values total) {
  call(combining_function, {left, right, total}, 1, width_);
}

void PassSchedule::Worker::copy(Values from, Values to) const {
  // NOLINTBEGIN(performance-no-int-to-ptr): kernels take addresses as words.
  for (std::size_t slot = 0; slot < schedule_.nest_.accumulators().size(); ++slot) {
    std::memcpy(reinterpret_cast<void*>(address_of(slot, to)),
                reinterpret_cast<const void*>(address_of(slot, from)),
                width_ * schedule_.nest_.slots[slot].bits / 8);
  }
  // NOLINTEND(performance-no-int-to-ptr)
}

void PassSchedule::Worker::clear(Values totals) const {
  for (std::size_t slot = 0; const kernel::Slot& accumulator : schedule_.nest_.accumulators())
    fill_with_identity(accumulator, address_of(slot++, totals), {0, width_});
}

}  // namespace fusewise::host
