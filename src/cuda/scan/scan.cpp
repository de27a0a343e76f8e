// Fits a scan to scan.cuh.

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
#include "prefix.cuh.inc"
#include "look_back.cuh.inc"
#include "scan.cuh.inc"
    ;
// clang-format on

class Scan final : public PassSkeleton {
 public:
  Scan(Loop planned, kernel::Nest own, const Chip& chip)
      : PassSkeleton(std::move(planned), std::move(own), "scan", source) {
    tiling_.is_across ? fit_across() : fit_along();
    define_class();
    parts_ = ceil_divide(tiling_.tiles, tiling_.subwarps);

    // At each level, and for all the rows of a block.
    constexpr int entries_read = 512;
    // In blocks. From much further ahead, L2 drops lines before their use.
    constexpr int prefetch_distance = 100;
    const int block_rows = tiling_.rows_per_block * tiling_.row_lanes();
    const int radix = std::clamp(entries_read / block_rows, 4, warp_threads);
    int levels = 0;
    for (std::int64_t entries = parts_; entries > 1; ++levels) {
      entries = ceil_divide(entries, radix);
      words_per_row_block_ += entries * radix * block_rows * element_bytes() / 4;
    }
    const int min_blocks = loop().operands.size() <= 2 && !is_plain() ? 3 : 2;
    // Parking during a look-back pays if it makes room for one more block. Across rows, the trees
    // need the registers and the shared memory that it would take.
    const int held_bytes = tiling_.threads() * tiling_.steps * tiling_.lanes * element_bytes();
    const bool parks =
        parts_ > 1 && !tiling_.is_across && (min_blocks + 1) * held_bytes < chip.shared_bytes;
    parked_bytes_ = parks ? held_bytes : 0;
    define("subwarps", tiling_.subwarps);
    define("threads", tiling_.threads());
    define("min_blocks", min_blocks + (parks ? 1 : 0));
    define("parks", parks);
    define("radix", radix);
    define("levels", levels);

    Arguments& arguments = define_launch(1, loop().size());
    const std::array<Stage, 2> stages{{{1}, {0}}};
    arguments.add_for_each_stage<Stage>("stage_clears", stages, &Stage::clears);
    arguments.add("parts", parts_);
    arguments.add("prefetch_distance", prefetch_distance);
    arguments.add("words_per_row_block", words_per_row_block_);
    add_row_arguments(arguments, tiling_);
  }

  void launch(const kernel::Code& code, std::span<const std::uint64_t> words,
              Stream stream) const override {
    launch_with(code, words, stream, {.threads = tiling_.threads(), .shared_bytes = parked_bytes_});
  }

  std::int64_t workspace_bytes() const override {
    return 8 * tiling_.row_blocks * words_per_row_block_;
  }

 private:
  struct Stage {
    std::int64_t clears;
  };

  std::size_t stage_count() const override { return parts_ > 1 ? 2 : 1; }
  std::int64_t parts_in_stage(std::size_t stage) const override {
    return stage + 1 < stage_count()
               ? ceil_divide(workspace_bytes(), vector_bytes * tiling_.threads())
               : tiling_.row_blocks * parts_;
  }

  int most_steps() const { return std::clamp(max_positions() / tiling_.lanes, 1, 16); }

  void fit_along() {
    constexpr int usual_steps = 4, min_width = 4;
    const int vectors = power_at_least(ceil_divide(tiling_.length, tiling_.lanes), 1 << 16);
    tiling_.steps =
        std::min(std::max({std::min(vectors / min_width, usual_steps), vectors / block_threads, 1}),
                 most_steps());
    const int threads_in_row = std::min(vectors / tiling_.steps, block_threads);
    tiling_.width = std::min(threads_in_row, warp_threads);
    tiling_.subwarps = threads_in_row / tiling_.width;
    tiling_.rows_per_block = block_threads / threads_in_row;
  }

  void fit_across() {
    // These bound the shared memory of `BlockTree` and of `LookBack`.
    constexpr int max_block_bytes = 16 << 10, run_bytes = 256;
    const int thread_bytes = tiling_.lanes * element_bytes();
    const int threads = power_at_most(max_block_bytes / thread_bytes, block_threads);
    tiling_.steps = power_at_least(tiling_.length, most_steps());
    const int min_width =
        power_at_least(tiling_.rows, power_at_most(run_bytes / thread_bytes, threads));
    tiling_.subwarps =
        power_at_least(ceil_divide(tiling_.length, tiling_.steps), threads / min_width);
    tiling_.rows_per_block = tiling_.width = threads / tiling_.subwarps;
  }

  int parked_bytes_ = 0;
  std::int64_t parts_ = 1;
  std::int64_t words_per_row_block_ = 0;
};

}  // namespace

std::unique_ptr<kernel::Schedule> schedule_scan(Loop loop, const kernel::Nest& nest,
                                                const Chip& chip) {
  return std::make_unique<Scan>(std::move(loop), nest, chip);
}

}  // namespace fusewise::gpu
