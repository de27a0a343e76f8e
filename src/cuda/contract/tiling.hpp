#pragma once

// The shapes that the two kernels for products can take, and how long a product takes in each.

#include <variant>

#include "cuda/contract/factors.hpp"
#include "cuda/contract/multiplier.hpp"

namespace fusewise::gpu {

/// The roles in wgmma.cuh.
struct Warpgroups {
  int mma;
  /// If there are none, those that accumulate a tile also run its epilogue.
  int epilogue;
  /// If there are none, one more warpgroup produces the stages.
  int prologue = 0;

  int count() const { return mma + epilogue + std::max(prologue, 1); }
};

/// In multistage.cuh, the part of a tile that a warp takes on tensor cores, or else a thread.
struct Unit {
  int rows;
  int columns;
  bool uses_wgmma = false;
};

struct Tiling {
  int rows;
  /// Of all the right factors together.
  int columns;
  std::variant<Warpgroups, Unit> roles;
  /// What one stage holds.
  int k = 0;
  int slices = 1;
  int cluster_blocks = 1;
  /// Whether each chunk of K has blocks of its own, and a second launch adds their sums.
  bool is_split = false;
  /// Whether the totals of the chunks wait in the workspace, since registers have no room for them.
  bool stores_totals = false;
  /// The side whose prologues run in the registers that the tensor cores read.
  std::optional<kernel::Side> side_in_registers = {};
  int threads = 0;
  int stages = 0;
  int shared_bytes = 0;
  /// Estimated, for all the product.
  double microseconds = 0;
};

/// A product that is to be tiled.
struct TilingProblem : kernel::ProductLoop {
  TilingProblem(kernel::ProductLoop parts, const Chip& target, Multiplier chosen);

  int element_bytes() const { return bit_width(product.format.dtypes.front()) / 8; }
  int sum_bytes() const { return bit_width(product.arithmetic.sums()) / 8; }
  int sum_count() const { return static_cast<int>(product.sum_count()); }
  bool uses_tensor_cores() const { return multiplier == Multiplier::tensor_cores; }
  bool is_tf32() const { return uses_tensor_cores() && element_bytes() == 4; }
  /// TF32 promises no order, so it takes the long chunks that suit tensor cores.
  int chunk_length() const {
    return is_tf32() ? kernel::chunk_length(float16) : product.arithmetic.chunk_length();
  }
  std::int64_t chunk_count() const { return ceil_divide(k(), chunk_length()); }
  /// Whether a block that takes several chunks must sum each apart.
  bool adds_chunks(const Tiling& tiling) const;
  bool may_split() const;
  Route route_of(const Tiling& tiling, std::size_t factor) const;
  bool has_route(const Tiling& tiling, Route route) const;
  /// Of an element in shared memory.
  int staged_bits(const Tiling& tiling, std::size_t factor) const;
  /// What one slice of a stage takes of shared memory.
  int side_bytes(const Tiling& tiling, kernel::Side side) const;
  int slice_bytes(const Tiling& tiling) const {
    return side_bytes(tiling, kernel::Side::left) + side_bytes(tiling, kernel::Side::right);
  }

  FactorExtents extents_of(const Tiling& tiling, std::size_t factor) const {
    return {factor == 0 ? tiling.rows : tiling.columns / sum_count(), tiling.k};
  }
  /// These count the tiles of whole clusters.
  std::int64_t row_tiles(const Tiling& tiling) const {
    return ceil_divide(rows(), tiling.rows * tiling.cluster_blocks);
  }
  std::int64_t column_tiles(const Tiling& tiling) const {
    return ceil_divide(columns(), tiling.columns / sum_count());
  }
  std::int64_t tiles(const Tiling& tiling) const {
    return (tiling.is_split ? chunk_count() : 1) * batches() * row_tiles(tiling) *
           column_tiles(tiling);
  }
  /// That one slice of a block takes.
  std::int64_t stage_count(const Tiling& tiling) const;

  /// Of all the factors, for one slice of one stage. Only prologues that write to shared memory
  /// have words and instructions.
  struct StageTraffic {
    double bytes = 0;
    double words = 0;
    double instructions = 0;
  };
  StageTraffic traffic_of(const Tiling& tiling) const;

  /// In microseconds: moving every operand once, and the second launch of a split.
  double memory_time(const Tiling& tiling) const;
  double split_time() const;

  const Chip& chip;
  Multiplier multiplier;
  std::vector<FactorTraffic> traffic;
};

/// Work that overlaps takes longer than its longest part, most of all when the parts are equal.
double overlap(std::initializer_list<double> times);

std::vector<Tiling> wgmma_tilings(const TilingProblem& problem);
std::vector<Tiling> multistage_tilings(const TilingProblem& problem);

/// The quickest. It is absent only if a prologue needs more registers than any tiling has.
std::optional<Tiling> choose_tiling(const TilingProblem& problem);

/// Whether computing a factor in the kernel is better than a pass that stores it first.
bool is_worth_a_prologue(const TilingProblem& problem, const kernel::Factor& factor);

}  // namespace fusewise::gpu
