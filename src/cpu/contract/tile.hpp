#pragma once

#include "cpu/contract/call.hpp"
#include "cpu/contract/micro_kernel.hpp"

namespace fusewise::host {

/// Prints how a `CallFunction` starts, updates and stores a tile, which has a vector for each row.
/// In AMX's order, two chains for each row follow those.
class Tile {
 public:
  Tile(LlvmText& text, const MicroKernel& micro, int rows);

  /// `column` counts from the call's first.
  Carried start(const Typed& column) const;
  /// Adds the products of one group of positions, whose left words start at `left`.
  void multiply_add(const Typed& left, const Typed& right_words, std::span<Typed> sums) const;
  /// Ends any step of AMX's order, or any chunk that it spans, before this position along K.
  void reach(const Typed& column, const Typed& k, std::span<Typed> sums) const;
  void finish(const Typed& column, std::span<const Typed> vectors) const;

  int vector_count() const { return micro_.has_amx_order ? 3 * rows_ : rows_; }
  /// The packed left matrix at a position along K.
  Typed left_at(const Typed& k) const;

 private:
  /// Pointers to the rows of the matrix in a field of the call.
  std::vector<Typed> rows_or_zeros(std::size_t field, const Typed& column) const;
  /// `k` is a position in the chunk, counted from the call's first.
  void add_to_totals(const Typed& column, const Typed& k, std::span<const Typed> vectors) const;
  Carried add_chains(std::span<const Typed> sums) const;
  Typed left_word(const Typed& first_row, int row) const;

  LlvmText& text_;
  const MicroKernel& micro_;
  int rows_;
  Typed left_;
};

/// Adds the `CallFunction` that multiplies so many packed rows by all the call's panels.
void print_tile_function(LlvmText& text, std::size_t number, const MicroKernel& micro, int rows);
/// Adds one for each height of a tile, from the least.
void print_tile_functions(LlvmText& text, std::size_t first_number, const MicroKernel& micro);

}  // namespace fusewise::host
