#pragma once

#include <bitset>

#include "cpu/attend/blocking.hpp"
#include "cpu/attend/part_kernel.hpp"

namespace fusewise::host {

/// A masked key has a weight of 0, but that times an infinity or a NaN would still reach the sums.
/// So rows whose sums are not finite are done again with zeros in place of such values. Then each
/// sum that attends to one is made NaN.
class NonFiniteValues {
 public:
  using Columns = std::bitset<kernel::max_head_size>;

  NonFiniteValues(const kernel::Attention& attention, const AttentionBlocking& blocking);

  /// Whether any of so many `RowSums` has a sum of values that is not finite.
  static bool have_reached(const kernel::Attention& attention, Rows sums, std::int64_t rows);

  /// Notes and clears those among the values of some keys of a span.
  void take_from(Rows values, DType dtype, Interval keys);
  const Columns& of_key(std::int64_t key) const { return of_keys_[key % max_keys]; }
  /// Makes these columns of one row's `RowSums` NaN.
  void spoil(std::uintptr_t sums, const Columns& columns) const;

 private:
  static constexpr int max_keys = AttentionBlocking::max_span_keys;

  const AttentionBlocking& blocking_;
  int value_size_;
  std::array<Columns, max_keys> of_keys_;
};

/// For the backward pass. If the matrix is not all finite, this copies it to `spare`, with zeros
/// for NaN and the greatest floats for infinities, and returns that.
Rows made_finite(Rows matrix, DType dtype, std::int64_t rows, int columns, Rows spare);

}  // namespace fusewise::host
