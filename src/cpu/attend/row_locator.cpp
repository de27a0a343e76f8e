#include "cpu/attend/row_locator.hpp"

#include <cstring>

#include "cpu/attend/splicing.hpp"
#include "cpu/codegen/lanes.hpp"

namespace fusewise::host {

using ir::no_id;
using ir::Primitive;
using kernel::Operand;

RowLocator::RowLocator(kernel::AttentionLoop parts, kernel::Part part, std::size_t function)
    : is_plain_(parts.attention.source(part).is_plain) {
  const std::span<const Operand> own = parts.operands_of(part);
  const auto bits_in_rows = [&](const Operand& operand) {
    const bool lies_in_rows =
        (operand.role == kernel::Role::index || operand.strides[parts.key_axis()] != 0) &&
        operand.repeat == 1 && operand.column_repeat == 1 &&
        direct_access(operand, parts.feature_axis()) == Access::contiguous;
    return lies_in_rows || is_plain_ ? operand.moved_bits() : 0;
  };
  const auto widest = std::ranges::max_element(own, {}, bits_in_rows);
  if (widest == own.end() || bits_in_rows(*widest) == 0) return;
  position_ = static_cast<std::size_t>(&*widest - parts.loop.operands.data());
  row_bytes_ = (parts.attention.features_of(position_) * widest->moved_bits() + 7) / 8;
  is_gathered_ = widest->role == kernel::Role::index;
  has_steady_indices_ =
      std::ranges::count_if(own, [](const Operand& x) { return x.strides.back() != 0; }) == 1;
  has_nibbles_ = widest->bits == 4;
  kernel_ = {parts, function, is_gathered_ ? own : std::span(widest, 1), Along::keys, {{64}, {8}}};
}

void RowLocator::add_class(Key& key) const {
  key.add(row_bytes_, is_gathered_);
  if (!is_gathered_) return;
  key.add(position_, has_steady_indices_);
  kernel_.add_class(key);
}

void RowLocator::print(LlvmText& text, const kernel::Loop& loop, ir::Program program,
                       std::size_t scalar_words) const {
  if (!is_gathered_) return;
  const auto is_row = [&](const ir::Instruction& each) {
    return each.primitive == Primitive::fetch && program.port_of(each.inputs[1]) == position_;
  };
  const auto fetch = std::ranges::find_if(program.instructions, is_row);
  const bool is_found = fetch != program.instructions.end();
  const bool is_verbatim = is_found && has_steady_indices_ &&
                           fetch - program.instructions.begin() == program.stores.front().value;
  const std::array inputs = is_found ? fetch->inputs : std::array{no_id, no_id, no_id};

  // Beside each address, a byte says whether the part's own kernel must give or check the row.
  const ir::Id null = append(program, {.type = uint64});
  ir::Id needs_kernel = append(
      program, is_verbatim ? ir::Instruction{Primitive::equal, bool_, {inputs[0], null, no_id}}
                           : ir::Instruction{.type = bool_, .immediate = 1});
  for (const ir::Report& report : std::exchange(program.reports, {}))
    needs_kernel =
        append(program, {Primitive::bit_or, bool_, {needs_kernel, report.condition, no_id}});
  program.stores = {
      {loop.operands.size(), is_found ? append(program, {Primitive::add, uint64, inputs}) : null},
      {loop.operands.size() + 1,
       append(program, {Primitive::convert, uint8, {needs_kernel, no_id, no_id}})}};
  kernel_.print(text, loop, program, scalar_words, Lanes::most_in(1));
}

bool RowLocator::locate(HeadContext& context, std::int64_t first_key,
                        std::span<std::uintptr_t> rows) const {
  if (row_bytes_ == 0) return false;
  const Position first{{0, 0, first_key, 0}};
  if (is_gathered_) {
    std::array<std::uint8_t, AttentionBlocking::max_span_keys> needs_kernel{};
    kernel_.run(context, {.first = first, .columns = std::ssize(rows)},
                {{reinterpret_cast<std::uintptr_t>(rows.data())},
                 {reinterpret_cast<std::uintptr_t>(needs_kernel.data())}});
    return std::memchr(needs_kernel.data(), 1, rows.size()) == nullptr;
  }
  const Rows plain = kernel_.find(context, {first, Along::keys});
  const int shift = has_nibbles_ ? 1 : 0;
  for (std::uint64_t address = plain.address; std::uintptr_t& row : rows)
    row = std::exchange(address, address + plain.pitch) >> shift;
  return is_plain_;
}

}  // namespace fusewise::host
