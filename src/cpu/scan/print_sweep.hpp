#pragma once

#include "cpu/reduce/print_tree.hpp"

namespace fusewise::host {

/// One level of a scan's tree, between pairs of children and their parents.
enum class Sweep : std::uint8_t {
  /// A parent becomes the total of its children.
  up,
  /// A parent holds the total of all that precedes it, and its children get the same.
  down,
  /// As `down`, but each child's own value is included.
  last,
};

/// Adds the `BlockFunction` numbered `number`, for `rows` by `columns` parents. It works in whole
/// vectors, past the last column. Its addresses are those of each accumulator's left children, then
/// of the right ones, then of the parents.
///
/// If the tree joins neighbours, the children lie in turn, and there is one row. Otherwise the rows
/// of parents are `steps[0]` values apart, and those of children twice as far.
void print_sweep(LlvmText& text, std::size_t number, const Tree& tree, Sweep sweep);

}  // namespace fusewise::host
