#pragma once

#include "cpu/codegen/access.hpp"
#include "cpu/reduce/batching.hpp"

namespace fusewise::host {

/// A plain sum is limited by its stores to `Partials`, not by arithmetic. So a reducing kernel
/// combines a chunk of several vectors in registers, and stores one. This says where a row program
/// may use such kernels, and how long their chunks are.
class Unrolling {
 public:
  /// The most vectors in a chunk.
  static constexpr int max_radix = 8;

  Unrolling() = default;
  Unrolling(const kernel::Loop& loop, std::span<const Access> accesses);

  /// The length of rows that are taken across in one chunk, or else 0. Their kernel is compiled for
  /// that length, and so needs no masks.
  static int short_length(const Batching& batching) {
    return batching.is_across && batching.length <= max_radix ? static_cast<int>(batching.length)
                                                              : 0;
  }

  /// The most elements of a row in a chunk, or 0 if there are no reducing kernels.
  int longest() const { return longest_; }
  int radix(std::span<const kernel::Slot> accumulators) const;
  /// How many partial results a reducing kernel leaves of `count` elements of a row.
  std::int64_t count_partials(std::span<const kernel::Slot> accumulators, std::int64_t count) const;

  /// Whether all that a reducing kernel loads past its last column lies between the operand's first
  /// element and its last. `origins` are the addresses of the whole loop, and the rest are as a
  /// `BlockFunction` takes them.
  bool stays_within(std::span<const kernel::Slot> accumulators,
                    std::span<const std::uint64_t> origins,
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
