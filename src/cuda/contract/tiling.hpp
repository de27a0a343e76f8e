#pragma once

// The shapes that matmul.cuh can take, and how long a product takes in each.

#include "kernel/product.hpp"

namespace fusewise::gpu {

struct Tiling {
  int rows;
  int columns;
  /// The warpgroups that accumulate a tile, and those that run its epilogue if the same ones do
  /// not.
  int mma_warpgroups;
  int epilogue_warpgroups;
  int cluster_blocks = 1;
  /// Estimated, for all the product.
  double microseconds = 0;

  int threads() const { return 128 * (mma_warpgroups + epilogue_warpgroups + 1); }

  /// These count the tiles of whole clusters.
  std::int64_t row_tiles(kernel::ProductLoop parts) const {
    return ceil_divide(parts.rows(), rows * cluster_blocks);
  }
  std::int64_t column_tiles(kernel::ProductLoop parts) const {
    return ceil_divide(parts.columns(), columns);
  }
  std::int64_t tiles(kernel::ProductLoop parts) const {
    return parts.batches() * row_tiles(parts) * column_tiles(parts);
  }
};

/// A stage holds this many bytes along K, in TMA boxes of so many rows or columns.
inline constexpr int tile_k_bytes = 128, box_lines = 64;

/// Whether accumulators must move out of the tensor cores after each stage, to keep their
/// precision.
constexpr bool needs_promotion(DType dtype) {
  return dtype == float8_e4m3fn || dtype == float8_e5m2;
}

std::int64_t k_tiles(kernel::ProductLoop parts);

Tiling choose_tiling(kernel::ProductLoop parts, const kernel::Product& product,
                     int multiprocessors);

/// An estimate for cuBLASLt, followed by a pass for the epilogue.
double library_microseconds(kernel::ProductLoop parts, int multiprocessors);

}  // namespace fusewise::gpu
