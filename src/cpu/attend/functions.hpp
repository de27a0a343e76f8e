#pragma once

// The numbers of an attention's compiled functions. One that only runs a program has its number.

#include "kernel/attention.hpp"

namespace fusewise::host::attention_functions {

enum Number : std::uint8_t {
  // print_softmax.hpp describes these.
  hide = kernel::Attention::program_count,
  raise,
  weigh,
  merge,
  // Those of a `RowLocator`.
  locate_keys,
  locate_values,
  // These pack a left matrix, and a right one whose rows lie along K and across it. With few rows,
  // the last two multiply instead.
  read_queries,
  read_keys,
  read_values,
  /// It packs a left matrix whose rows lie across K.
  read_transposed,
  // print_backward.hpp describes these.
  differentiate,
  differentiate_partly,
  /// One for each height of a tile, from the least.
  first_tile,
};

}  // namespace fusewise::host::attention_functions
