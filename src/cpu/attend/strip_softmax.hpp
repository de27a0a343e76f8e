#pragma once

#include "cpu/attend/masking.hpp"
#include "cpu/attend/print_softmax.hpp"
#include "cpu/attend/products.hpp"

namespace fusewise::host {

/// Takes a strip of rows through the steps of kernel/online_softmax.hpp.
class StripSoftmax {
 public:
  StripSoftmax(const AttentionContext& context, const Masking& masking, Products& products);

  /// Gives so many `RowSums` the sums of no keys.
  void clear(Rows sums, std::int64_t rows) const;
  /// Adds some keys of the span that the masking and the products have entered. Unless it
  /// `has_sums`, they are the first of the chunk.
  void add(Interval strip, Interval keys, Rows sums, bool has_sums);
  /// Adds a chunk's sums to the totals of these rows.
  void merge(Interval rows, Rows sums);
  /// Multiplies the total weights of so many rows by the share that dropout keeps.
  void discount_dropped(std::int64_t rows) const;

 private:
  /// Counted from the span's first key, and padded as the compiled functions take them.
  Interval in_vectors(Interval keys) const;
  void invoke(std::size_t function, Interval vectors);
  void find_scores(Interval strip, Interval keys);
  void restore_non_finite(Interval strip, Interval keys, Rows sums) const;

  AttentionContext context_;
  const Masking& masking_;
  Products& products_;
  SoftmaxCall call_{context_.buffers.scores.address, context_.buffers.allowed.address};
  /// Of `SoftmaxScale`.
  double factor_ = 1;
  double kept_share_ = 1;
};

}  // namespace fusewise::host
