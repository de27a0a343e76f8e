#include "cpu/attend/part_kernel.hpp"

#include <numeric>

#include "cpu/codegen/print_kernel.hpp"
#include "kernel/batches.hpp"

namespace fusewise::host {
namespace {

using kernel::Attention;
using kernel::Operand;

constexpr std::array all_axes{Along::group, Along::queries, Along::keys, Along::features};

}  // namespace

HeadContext::HeadContext(kernel::AttentionLoop loop, const MachineCode& code,
                         std::span<const std::uint64_t> words, std::pmr::memory_resource* memory)
    : parts_(loop),
      code_(code),
      words_(words),
      addresses_(words.begin(), words.begin() + std::ssize(loop.loop.operands), memory),
      ports_(addresses_.size() + Attention::own_ports, memory),
      steps_(2 * ports_.size(), memory) {}

void HeadContext::move_to(std::int64_t key_head) {
  if (std::exchange(key_head_, key_head) == key_head) return;
  for (std::size_t i = 0; i < addresses_.size(); ++i) {
    addresses_[i] = words_[i] + kernel::batch_offset(parts_.loop, parts_.loop.operands[i],
                                                     parts_.group_axis(), key_head);
  }
}

PartKernel::PartKernel(kernel::AttentionLoop parts, std::size_t program,
                       std::span<const Operand> own, Along column_axis,
                       std::vector<OwnPort> own_ports)
    : program_(program), column_axis_(column_axis), own_ports_(std::move(own_ports)) {
  const auto in_loop = [&](Along axis) {
    return parts.group_axis() + static_cast<std::size_t>(axis);
  };
  for (const Operand& operand : own) {
    Source source{static_cast<std::size_t>(&operand - parts.loop.operands.data()),
                  Access::broadcast,
                  {},
                  {{1, operand.row_repeat, operand.column_repeat, operand.repeat}}};
    for (const Along axis : all_axes) {
      source.steps[axis] = operand.strides[in_loop(axis)] * operand.kernel_address_step();
      if (source.repeats[axis] > 1) periods_[axis] = std::gcd(periods_[axis], source.repeats[axis]);
    }
    if (source.repeats[column_axis] == 1) {
      Operand turned = with_axis_last(operand, in_loop(column_axis));
      // Such a store has only one column.
      if (operand.is_written() && turned.strides.back() == 0) turned.strides.back() = 1;
      source.access = direct_access(turned, parts.feature_axis());
    }
    sources_.push_back(source);
  }
}

void PartKernel::add_class(Key& key) const {
  key.add(column_axis_);
  for (const Source& source : sources_) key.add(source.access);
}

void PartKernel::print(LlvmText& text, const kernel::Loop& loop, const ir::Program& program,
                       std::size_t scalar_words, int most_lanes) const {
  std::vector<Operand> operands = loop.operands;
  std::vector<Access> accesses(operands.size(), Access::broadcast);
  for (const Source& source : sources_) accesses[source.position] = source.access;
  for (const OwnPort& port : own_ports_) {
    operands.push_back({.bits = port.bits, .strides = {}});
    accesses.push_back(port.access);
  }
  operands.resize(loop.operands.size() + Attention::own_ports, {.bits = 8, .strides = {}});
  accesses.resize(operands.size(), Access::broadcast);
  print_kernel(text, program_, program, operands, accesses, {}, scalar_words, most_lanes);
}

void PartKernel::ignore_repeats() {
  periods_ = {};
  for (Source& source : sources_) {
    source.repeats.fill(1);
    if (source.steps[column_axis_] != 0) source.access = Access::strided;
  }
}

bool PartKernel::varies_along(Along axis) const {
  return std::ranges::any_of(sources_,
                             [&](const Source& source) { return source.steps[axis] != 0; });
}

std::uint64_t PartKernel::Source::offset_at(const Position& at) const {
  std::uint64_t offset = 0;
  for (const Along axis : all_axes) {
    const std::uint64_t index = repeats[axis] > 1 ? at[axis] / repeats[axis] : at[axis];
    offset += index * steps[axis];
  }
  return offset;
}

std::int64_t PartKernel::steady_count(Along axis, std::int64_t first, std::int64_t count) const {
  return periods_[axis] == 0 ? count : std::min(count, periods_[axis] - first % periods_[axis]);
}

void PartKernel::run(HeadContext& context, const Plane& plane,
                     std::initializer_list<Rows> buffers) const {
  std::uint64_t* const ports = context.ports_.data();
  std::int64_t* const row_steps = context.steps_.data();
  std::int64_t* const column_steps = row_steps + context.ports_.size();
  const std::size_t operands = context.addresses_.size();
  const auto run_box = [&](const Position& at, std::int64_t rows, std::int64_t columns) {
    for (const Source& source : sources_) {
      ports[source.position] = context.addresses_[source.position] + source.offset_at(at);
      row_steps[source.position] = source.step_along(plane.row_axis);
      column_steps[source.position] = source.step_along(column_axis_);
    }
    for (std::size_t i = 0; i < own_ports_.size(); ++i) {
      const Rows& buffer = std::data(buffers)[i];
      const int step = own_ports_[i].access == Access::broadcast ? 0 : own_ports_[i].bits / 8;
      ports[operands + i] = buffer[at[plane.row_axis] - plane.first[plane.row_axis]] +
                            (at[column_axis_] - plane.first[column_axis_]) * step;
      row_steps[operands + i] = buffer.pitch;
      column_steps[operands + i] = step;
    }
    PrefetchQueue empty;
    context.code_.function(program_)(ports, context.words_.data() + operands, row_steps, rows,
                                     columns, 0, &empty);
  };

  Position at = plane.first;
  for (std::int64_t rows_left = plane.rows; rows_left > 0;) {
    const std::int64_t rows = steady_count(plane.row_axis, at[plane.row_axis], rows_left);
    at[column_axis_] = plane.first[column_axis_];
    for (std::int64_t columns_left = plane.columns; columns_left > 0;) {
      const std::int64_t columns = steady_count(column_axis_, at[column_axis_], columns_left);
      run_box(at, rows, columns);
      at[column_axis_] += columns, columns_left -= columns;
    }
    at[plane.row_axis] += rows, rows_left -= rows;
  }
}

Rows PartKernel::find(const HeadContext& context, const Plane& plane) const {
  const Source& source = sources_.front();
  return {context.addresses_[source.position] + source.offset_at(plane.first),
          source.steps[plane.row_axis]};
}

}  // namespace fusewise::host
