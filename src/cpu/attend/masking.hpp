#pragma once

#include "cpu/attend/part_kernels.hpp"
#include "cpu/attend/tile_rows.hpp"

namespace fusewise::host {

/// Finds which keys the rows of a tile attend to, from the length, the diagonal and the mask. Rows
/// count from the tile's first.
class Masking {
 public:
  Masking(kernel::AttentionLoop parts, const PartKernels& kernels, HeadContext& context,
          std::pmr::memory_resource* memory);

  void start(const TileRows& tile);
  const TileRows& tile() const { return tile_; }
  /// No later key is allowed. It never falls from one row to the next.
  std::int64_t end_of(std::int64_t row) const { return rows_[row].end; }
  /// Whether a row may be denied a key that precedes the last row's end.
  bool hides_keys() const { return has_mask_ || rows_.front().end < rows_.back().end; }

  /// Moves to a span of keys, and returns whether any row may attend to one.
  bool enter(Interval span);
  Interval span() const { return span_; }
  /// The part of the span that a strip cannot skip.
  Interval keys_of(Interval strip) const;
  /// Sets a byte for each of those keys that precedes its row's end, to 0 if the mask hides it.
  /// `allowed` starts at the strip's first row and the first of the keys. Returns false if the mask
  /// is known to hide none.
  bool evaluate(Interval strip, Interval keys, Rows allowed) const;

 private:
  /// Those that a span can reach into.
  static constexpr int granules = 2;

  struct Row {
    std::int32_t end;
    /// In `coverage_`.
    std::int32_t place;
  };

  kernel::Coverage coverage_at(std::int64_t row, std::int64_t key) const;
  /// The keys that share a granule with `key`, from there on.
  Interval rest_of_granule(std::int64_t key, std::int64_t end) const;

  kernel::AttentionLoop parts_;
  const PartKernels& kernels_;
  HeadContext& context_;
  bool has_mask_ = parts_.attention.has(kernel::Part::mask);

  TileRows tile_ = {};
  Interval span_;
  std::pmr::vector<Row> rows_;
  /// The tile's granules of queries, and its heads that differ in their coverage.
  Interval query_granules_;
  std::int64_t heads_ = 1;
  /// For each of those heads, for each of those granules, for each granule of the span.
  std::pmr::vector<std::int32_t> coverage_;
};

}  // namespace fusewise::host
