#pragma once

#include "cpu/attend/print_streaming.hpp"
#include "cpu/attend/products.hpp"

namespace fusewise::host {

/// Multiplies a few rows by keys and values where they lie.
class StreamedProducts final : public Products {
 public:
  explicit StreamedProducts(const AttentionContext& context);

  void enter(Interval span, const HeadKeys& next) override;
  void sum_scores(Interval strip, Interval keys) override;
  void sum_values(std::int64_t rows, Interval keys, std::uintptr_t sums, bool resumed) override;

 private:
  static constexpr int unit = StreamingCall::table_unit, max_keys_ahead = 2 * unit;

  /// The entries of a part's rows, from the span's first key on.
  struct Listed {
    std::uintptr_t* rows = nullptr;
    /// If not, they only serve for prefetching.
    bool can_be_read = false;
  };

  Listed list(kernel::Part part, Interval keys, std::uintptr_t* first) const;
  void multiply(kernel::Part part, Interval keys, Listed listed, StreamingCall call);

  std::int64_t keys_ahead_;
  Interval span_;
  /// The rows in the order that they are read: the span's keys, its values, and the next keys.
  std::array<std::uintptr_t, 2 * AttentionBlocking::max_span_keys + max_keys_ahead + 2 * unit>
      rows_ = {};
  Listed keys_;
  Listed values_;
  std::array<std::uintptr_t, unit> stage_rows_ = {};
};

}  // namespace fusewise::host
