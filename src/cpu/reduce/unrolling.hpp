#pragma once

#include "cpu/codegen/access.hpp"
#include "cpu/reduce/batching.hpp"

namespace fusewise::host {

/// Where a row program may use folding kernels, and how many values they take at a time.
class Grouping {
 public:
  /// The most vectors in a group.
  static constexpr int max_radix = 8;

  Grouping() = default;
  Grouping(const kernel::Loop& loop, std::span<const Access> accesses);

  /// The most elements of a row in a group, or 0 if there are no folding kernels.
  int longest() const { return longest_; }
  int radix(std::span<const kernel::Slot> folds) const;
  /// How many values of each fold are left of `count` elements of a row.
  std::int64_t count_totals(std::span<const kernel::Slot> folds, std::int64_t count) const;

  /// Whether all that a folding kernel loads past its last column lies between the operand's first
  /// element and its last. `origins` are the addresses of the whole loop, and the rest are as a
  /// `BlockFunction` takes them.
  bool stays_within(std::span<const kernel::Slot> folds, std::span<const std::uint64_t> origins,
                    std::span<const std::uint64_t> addresses, std::span<const std::int64_t> steps,
                    std::int64_t rows, std::int64_t columns) const;

 private:
  struct Load {
    std::size_t operand;
    /// From its origin.
    BitRange range;
  };

  bool is_across_ = false;
  int longest_ = 0;
  std::vector<Load> loads_;
};

}  // namespace fusewise::host
