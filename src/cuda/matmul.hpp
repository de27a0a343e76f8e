#pragma once

// Matrix products on a GPU: our own kernel or cuBLASLt, and the choice between them.

#include "cuda/driver.hpp"
#include "cuda/tiling.hpp"
#include "plan/backend.hpp"

namespace fusewise::gpu {

plan::FactorFormat choose_factor_format(const Chip& chip, plan::BySide<DType> dtypes,
                                        std::int64_t depth, std::int64_t columns,
                                        const MatmulOptions& options);

struct Path {
  /// Present for our own kernel.
  std::optional<Tiling> tiling;
  /// For `explain`.
  std::string_view reason;
};

Path choose_path(const Chip& chip, const plan::Loop& loop, const plan::Product& product);

std::unique_ptr<plan::Schedule> schedule_fused(plan::Loop loop, const plan::Product& product,
                                               const Chip& chip, const Path& path);

/// One launch takes one batch axis. This calls `launch` with the words for each of the others.
template <class Launch>
void for_each_outer_batch(plan::ProductLoop parts, std::span<const std::uint64_t> words,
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
bool suits_cublas(const plan::Loop& loop, const plan::Product& product);
std::int64_t cublas_workspace_bytes(const plan::Loop& loop);
std::unique_ptr<plan::Schedule> schedule_cublas(plan::Loop loop, const plan::Product& product,
                                                int gpu_index, const Path& path);

}  // namespace fusewise::gpu
