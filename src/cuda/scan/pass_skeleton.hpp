#pragma once

#include <numeric>

#include "cuda/reduce/row_skeleton.hpp"

namespace fusewise::gpu {

/// What scans and ragged reductions share.
class PassSkeleton : public RowSkeleton {
 protected:
  PassSkeleton(kernel::Loop planned, kernel::Nest own, std::string_view name, std::string_view text)
      : RowSkeleton(std::move(planned), std::move(own), name, text), tiling_(loop(), nest()) {
    constexpr int max_bytes_across = 16;
    int& lanes = tiling_.lanes;
    lanes = std::min(max_positions(), vector_bytes);
    if (tiling_.is_across) {
      lanes = power_at_most(max_bytes_across / element_bytes(), lanes);
      lanes = static_cast<int>(std::gcd<std::int64_t>(lanes, loop().extents.back()));
    }
    tiling_.narrow_lanes(loop());
    // Moving neighbours one by one costs less than combining them among threads.
    if (!tiling_.is_across)
      lanes = power_at_least(tiling_.length, std::max(lanes, std::min(max_positions(), 2)));
    tiling_.rows = loop().size() / tiling_.length / tiling_.row_lanes();
  }

  /// Of the accumulators of one element.
  int element_bytes() const {
    return static_cast<int>(nest().accumulators().size()) * tiling_.accumulator_word_bytes;
  }

  /// Whether a thread holds nothing but the elements of one tensor.
  bool is_plain() const { return loop().operands.size() == 2 && loop().cost <= 3; }

  /// That a thread holds at once. Larger parts spend less of their time looking back.
  int max_positions() const {
    constexpr int usual_bytes = 128;
    return power_at_most(usual_bytes / element_bytes(), max_positions_per_thread(loop())) *
           (is_plain() ? 2 : 1);
  }

  void define_class() {
    tiling_.tiles = ceil_divide(tiling_.length, tiling_.tile_length());
    tiling_.row_blocks = ceil_divide(tiling_.rows, tiling_.rows_per_block);
    define_tiling(tiling_);
    define("has_shared_partials", tiling_.subwarps > 1);
    for (const kernel::Operand& operand : loop().operands)
      add_operand({.access = tiling_.access_of(loop(), operand),
                   .is_prefetched = operand.role == kernel::Role::load && operand.bits >= 8 &&
                                    is_bulk_in_rows(loop(), operand)},
                  tiling_.lanes);
  }

  RowTiling tiling_;  // NOLINT(*-non-private-member-variables-in-classes)

 private:
  int threads() const final { return tiling_.threads(); }
  void print_definitions(CudaText& text) const final { print_passes(text, tiling_); }
};

}  // namespace fusewise::gpu
