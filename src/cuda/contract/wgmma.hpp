#pragma once

#include "cuda/contract/tiling.hpp"
#include "kernel/backend.hpp"

namespace fusewise::gpu {

/// A stage holds this many bytes along K, in TMA boxes of so many rows or columns.
inline constexpr int tile_k_bytes = 128, box_lines = 64;

/// Of each thread. The warpgroups trade those that they were launched with.
struct Registers {
  Registers(const TilingProblem& problem, const Tiling& tiling);

  int launch;
  int producer;
  int mma;
  int epilogue;
  /// Of those of a thread that runs the epilogue, what the sums leave.
  int for_epilogue;
};

struct WgmmaForm {
  kernel::BySide<DType> dtypes;
  int b_lines;
  bool has_a_in_registers;
  /// Of A and B. Only 16-bit elements may lie the other way.
  kernel::BySide<bool> is_k_major;
};

/// Defines an overload of `wgmma`.
void print_wgmma(CudaText& text, const WgmmaForm& form);

std::unique_ptr<kernel::Schedule> schedule_wgmma(kernel::Loop loop, const kernel::Product& product,
                                                 const Chip& chip, const Tiling& tiling);

}  // namespace fusewise::gpu
