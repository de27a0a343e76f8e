// Fits a sort to radix_sort.cuh.

#include <bit>

#include "cuda/sort/sort_skeleton.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Sort;

constexpr std::string_view source =
#include "sort_rows.cuh.inc"
// The skeleton comes after what it uses.
#include "radix_sort.cuh.inc"
    ;

constexpr int max_digit_bits = 8;
/// Those that one block scans, which fill a sector.
constexpr int max_scanned_digits = 8;
/// With no more parts, each block adds up their counts by itself.
constexpr std::int64_t max_unscanned_parts = 32;

class RadixSort final : public SortSkeleton {
 public:
  RadixSort(kernel::Loop planned, const Sort& sort, const Chip& chip)
      : SortSkeleton(std::move(planned), sort, "radix sort", source) {
    const auto passes = static_cast<int>(ceil_divide(sort.key_bits, max_digit_bits));
    const auto digit_bits = static_cast<int>(ceil_divide(sort.key_bits, passes));
    const int digits = 1 << digit_bits, scanned_digits = std::min(digits, max_scanned_digits);
    const int key_bytes = static_cast<int>(std::bit_ceil<unsigned>(passes));
    const int value_bytes = sort.values == Sort::Values::none ? 0 : sort.value_bits / 8;
    const std::int64_t rows = parts().rows(), length = parts().length();

    // A long tile gives long runs of each digit, but a small sort needs many blocks.
    const int threads = 256, warps = threads / warp_threads;
    int items = (sort.key_port_bits() / 8 + value_bytes > 8 ? 12 : 16);
    if (loop().size() < std::int64_t{chip.multiprocessors} * threads * items) items = 8;
    const int tile = threads * items, min_blocks = 3;
    constexpr int padding = 16;
    define_block(
        threads, min_blocks,
        tile * (key_bytes + value_bytes) + 4 * ((warps + 1) * digits + 2 * warps) + padding);

    const std::int64_t tiles = ceil_divide(length, tile);
    const std::int64_t blocks_wanted = std::int64_t{chip.multiprocessors} * min_blocks * 4;
    const std::int64_t tiles_per_part = ceil_divide(tiles, ceil_divide(blocks_wanted, rows));
    const std::int64_t part_count = ceil_divide(tiles, tiles_per_part);
    const bool is_scanned = part_count > max_unscanned_parts;
    for (std::int64_t pass = 0; pass < passes; ++pass) {
      const bool reads_across = pass == 0 && parts().lies_across(parts().prologue());
      const bool writes_across = pass == passes - 1 && parts().lies_across(parts().epilogue());
      stages_.push_back({count_step, pass, part_count, reads_across});
      if (is_scanned) stages_.push_back({scan_step, pass, digits / scanned_digits, false});
      stages_.push_back({scatter_step, pass, tiles, reads_across || writes_across});
    }
    define("items", items);
    define("passes", passes);
    define("digit_bits", digit_bits);
    define("has_tail", length % tile != 0);
    define("is_scanned", is_scanned);
    define("scanned_digits", scanned_digits);
    define("count_step", count_step);
    define("scan_step", scan_step);

    const std::int64_t counts_bytes = rows * digits * 4;
    const std::array counts_offsets{reserve(part_count * counts_bytes),
                                    reserve(is_scanned ? (part_count + 1) * counts_bytes : 0),
                                    reserve(tiles * counts_bytes)};
    // The passes between the first and the last alternate between two copies.
    std::array<std::int64_t, 2> keys_offsets = {}, values_offsets = {};
    for (int copy = 0; copy < std::min(passes - 1, 2); ++copy) {
      keys_offsets[copy] = reserve(loop().size() * key_bytes);
      values_offsets[copy] = reserve(loop().size() * value_bytes);
    }

    Arguments& arguments = define_sort_launch(rows);
    arguments.add("parts", part_count);
    arguments.add("tiles", tiles);
    arguments.add("tiles_per_part", tiles_per_part, Arguments::Type::divisor);
    arguments.add_array("counts_offsets", 3, counts_offsets);
    arguments.add_array("keys_offsets", 2, keys_offsets);
    arguments.add_array("values_offsets", 2, values_offsets);
    arguments.add_for_each_stage<Stage>("step", stages_, &Stage::step);
    arguments.add_for_each_stage<Stage>("pass", stages_, &Stage::pass);
    arguments.add_for_each_stage<Stage>("blocks_per_row", stages_, &Stage::blocks_per_row);
    arguments.add_for_each_stage<Stage>("is_across", stages_, &Stage::is_across);
  }

  std::int64_t workspace_bytes() const override { return workspace_bytes_; }

 private:
  static constexpr std::int64_t count_step = 0, scan_step = 1, scatter_step = 2;

  struct Stage {
    std::int64_t step;
    std::int64_t pass;
    std::int64_t blocks_per_row;
    std::int64_t is_across;
  };

  std::size_t stage_count() const override { return stages_.size(); }
  std::int64_t parts_in_stage(std::size_t stage) const override {
    return stages_[stage].blocks_per_row;
  }

  /// Returns where the bytes start in the workspace.
  std::int64_t reserve(std::int64_t bytes) {
    return std::exchange(workspace_bytes_, workspace_bytes_ + round_up(bytes, 256));
  }

  std::vector<Stage> stages_;
  std::int64_t workspace_bytes_ = 0;
};

}  // namespace

std::unique_ptr<kernel::Schedule> schedule_radix_sort(kernel::Loop loop, const Sort& sort,
                                                      const Chip& chip) {
  return std::make_unique<RadixSort>(std::move(loop), sort, chip);
}

}  // namespace fusewise::gpu
