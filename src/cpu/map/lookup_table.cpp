#include "cpu/map/lookup_table.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace fusewise::host {
namespace {

using kernel::Operand;
using kernel::Role;

/// Vectors compute anything cheaper in less time than one element takes to look up.
constexpr int min_cost = 24;
constexpr std::int64_t min_uses_of_an_entry = 16;

/// A `BlockFunction` whose one scalar is the table's address.
template <class Input, class Output>
void look_up(const std::uint64_t* addresses, const std::uint64_t* scalars,
             const std::int64_t* steps, std::int64_t rows, std::int64_t columns,
             std::uint64_t /*streaming*/, PrefetchQueue* /*queue*/) {
  const auto* table = reinterpret_cast<const Output*>(scalars[0]);
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto* from = reinterpret_cast<const std::byte*>(addresses[0] + row * steps[0]);
    auto* to = reinterpret_cast<std::byte*>(addresses[1] + row * steps[1]);
#pragma GCC unroll 8
    for (std::int64_t column = 0; column < columns; ++column) {
      Input input;
      std::memcpy(&input, from + column * sizeof(Input), sizeof(Input));
      std::memcpy(to + column * sizeof(Output), &table[input], sizeof(Output));
    }
  }
}

/// Returns the function that reads the table.
template <class Input>
BlockFunction* fill(void* table, int output_bits, BlockFunction* kernel,
                    const std::uint64_t* scalars) {
  std::vector<Input> inputs(std::size_t{1} << 8 * sizeof(Input));
  std::iota(inputs.begin(), inputs.end(), Input{0});
  const std::array addresses{reinterpret_cast<std::uint64_t>(inputs.data()),
                             reinterpret_cast<std::uint64_t>(table)};
  const std::array<std::int64_t, 4> steps{0, 0, sizeof(Input), output_bits / 8};
  PrefetchQueue empty;
  kernel(addresses.data(), scalars, steps.data(), 1, std::ssize(inputs), 0, &empty);

  if (output_bits == 8) return look_up<Input, std::uint8_t>;
  return output_bits == 16 ? look_up<Input, std::uint16_t> : look_up<Input, std::uint32_t>;
}

}  // namespace

bool LookupTable::pays_for(const kernel::Loop& loop, const Blocking& blocking) {
  if (loop.cost < min_cost || loop.operands.size() != 2 || loop.checks) return false;
  const auto is_plain = [](const Operand& operand, Role role, int max_bits) {
    return operand.role == role && operand.fields == 1 && operand.bits >= 8 &&
           operand.bits <= max_bits;
  };
  const Operand& input = loop.operands[0];
  return is_plain(input, Role::load, 16) && is_plain(loop.operands[1], Role::store, 32) &&
         std::ranges::count(blocking.accesses, Access::contiguous) == 2 &&
         loop.size() >= min_uses_of_an_entry << input.bits;
}

LookupTable::LookupTable(const kernel::Loop& loop, BlockFunction* kernel,
                         std::span<const std::uint64_t> words)
    : entries_((loop.operands[1].bits << loop.operands[0].bits) / 32) {
  const auto fill_for_input = loop.operands[0].bits == 8 ? fill<std::uint8_t> : fill<std::uint16_t>;
  function_ = fill_for_input(entries_.data(), loop.operands[1].bits, kernel, words.data() + 2);
  words_ = {words[0], words[1], reinterpret_cast<std::uint64_t>(entries_.data())};
}

}  // namespace fusewise::host
