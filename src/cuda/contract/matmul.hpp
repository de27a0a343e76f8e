#pragma once

// Matrix products on a GPU: our own kernel or cuBLASLt, and the choice between them.

#include "cuda/contract/tiling.hpp"
#include "cuda/runtime/chip.hpp"
#include "kernel/backend.hpp"

namespace fusewise::gpu {

kernel::MatrixFormat choose_matrix_format(const Chip& chip, kernel::BySide<DType> dtypes,
                                          std::int64_t k, std::int64_t columns,
                                          const MatmulOptions& options);

struct Path {
  /// Present for our own kernel.
  std::optional<Tiling> tiling;
  /// For `explain`.
  std::string_view reason;
};

Path choose_path(const Chip& chip, const kernel::Loop& loop, const kernel::Product& product);

std::unique_ptr<kernel::Schedule> schedule_fused(kernel::Loop loop, const kernel::Product& product,
                                                 const Chip& chip, const Path& path);

/// One launch takes one batch axis. This calls `launch` with the words for each of the others.
template <class Launch>
void for_each_outer_batch(kernel::ProductLoop parts, std::span<const std::uint64_t> words,
                          const Launch& launch) {
  launch(words);
  for (std::int64_t outer = 1; outer < parts.outer_batches(); ++outer) {
    std::vector<std::uint64_t> moved(words.begin(), words.end());
    for (std::size_t i = 0; i < parts.loop.operands.size(); ++i) {
      moved[i] += parts.offset_of(i, outer * parts.batches());
    }
    launch(moved);
  }
}

/// Whether one call of cuBLASLt does all that the loop asks.
bool suits_cublas(const kernel::Loop& loop, const kernel::Product& product);
std::int64_t cublas_workspace_bytes(const kernel::Loop& loop);
std::unique_ptr<kernel::Schedule> schedule_cublas(kernel::Loop loop, const kernel::Product& product,
                                                  int gpu_index, const Path& path);

}  // namespace fusewise::gpu
