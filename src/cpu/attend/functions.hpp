#pragma once

// The numbers of an attention's compiled functions. One that only runs a program has its number.

#include "kernel/attention.hpp"

namespace fusewise::host::attention_functions {

enum Number : std::uint8_t {
  // print_softmax.hpp describes these.
  hide = kernel::Attention::program_of(kernel::all_parts.back()) + 1,
  raise,
  weigh,
  merge,
  // Those of a `RowLocator`.
  locate_keys,
  locate_values,
  // These pack. With few rows, the last two multiply instead.
  read_queries,
  read_keys,
  read_values,
  /// One for each height of a tile, from the least.
  first_tile,
};

}  // namespace fusewise::host::attention_functions
