// Fits a ragged reduction to ragged.cuh.

#include <bit>

#include "cuda/scan/pass_skeleton.hpp"
#include "cuda/scan/schedules.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Loop;

// Each builds on those before it.
// clang-format off
constexpr std::string_view source =
#include "tree.cuh.inc"
#include "row_sums.cuh.inc"
#include "row_tile.cuh.inc"
#include "elements.cuh.inc"
#include "ragged.cuh.inc"
    ;
// clang-format on

class Ragged final : public PassSkeleton {
 public:
  Ragged(Loop planned, kernel::Nest own)
      : PassSkeleton(std::move(planned), std::move(own), "ragged", source) {
    // Other neighbours have lengths of their own, and share no access.
    if (std::ranges::none_of(loop().operands, &kernel::Operand::indexed_bytes))
      tiling_.rows *= std::exchange(tiling_.lanes, 1);
    tiling_.rows_per_block = tiling_.width = block_threads;
    define("min_blocks", 4);
    // A thread needs many loads in flight only if there are few threads, and it has no vectors.
    constexpr std::int64_t many_rows = 1 << 21;
    tiling_.steps =
        power_at_least(tiling_.length, tiling_.lanes > 1 || tiling_.rows >= many_rows ? 2 : 8);
    tiling_.stack_depth =
        std::bit_width(static_cast<std::uint64_t>(tiling_.length - 1) / tiling_.steps);
    define_class();
    add_row_arguments(define_launch(tiling_.row_blocks, loop().size() / tiling_.length), tiling_);
  }
};

}  // namespace

std::unique_ptr<kernel::Schedule> schedule_ragged(Loop loop, const kernel::Nest& nest) {
  if (!loop.is_across()) turn_rows(loop);
  return std::make_unique<Ragged>(std::move(loop), nest);
}

}  // namespace fusewise::gpu
