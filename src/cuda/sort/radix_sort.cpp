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

struct RadixShape {
  RadixShape(kernel::SortLoop parts, const Chip& chip);

  int digits() const { return 1 << digit_bits; }
  int scanned_digits() const { return std::min(digits(), max_scanned_digits); }
  int tile_size() const { return threads * items; }
  bool is_scanned() const { return part_count > max_unscanned_parts; }
  /// Of `Scattering`.
  int shared_bytes() const {
    constexpr int padding = 16;
    const int warps = threads / warp_threads;
    return tile_size() * (key_bytes + value_bytes) + 4 * ((warps + 1) * digits() + 2 * warps) +
           padding;
  }

  int passes;
  int digit_bits;
  int key_bytes;
  int value_bytes;
  int threads = 256;
  int items = 0;
  int min_blocks = 3;
  std::int64_t tiles = 0;
  std::int64_t tiles_per_part = 0;
  std::int64_t part_count = 0;
};

RadixShape::RadixShape(kernel::SortLoop parts, const Chip& chip)
    : passes(static_cast<int>(ceil_divide(parts.sort.key_bits, max_digit_bits))),
      digit_bits(static_cast<int>(ceil_divide(parts.sort.key_bits, passes))),
      key_bytes(static_cast<int>(std::bit_ceil<unsigned>(passes))),
      value_bytes(parts.sort.values == Sort::Values::none ? 0 : parts.sort.value_bits / 8) {
  const int pair_registers = (parts.sort.key_port_bits() / 8 + value_bytes) / 4;
  items = pair_registers > 2 ? 12 : 16;
  const std::int64_t tiles_per_multiprocessor =
      parts.loop.size() / tile_size() / chip.multiprocessors;
  // Writes to a long row go out to memory, where short runs are slow. So it gets longer tiles, and
  // with pairs one block takes all the registers of a multiprocessor.
  constexpr std::int64_t min_long_length = 1 << 18;
  RadixShape longest = *this;
  longest.items = 48 / std::max(pair_registers, 2);
  if (pair_registers > 1) longest.threads = 512, longest.min_blocks = 1;
  if (parts.length() >= min_long_length && tiles_per_multiprocessor >= 12 && digit_bits > 6 &&
      longest.shared_bytes() <= chip.shared_bytes) {
    *this = longest;
  } else if (tiles_per_multiprocessor == 0) {
    items = 8;
  }

  const std::int64_t blocks_to_count = std::int64_t{chip.multiprocessors} * min_blocks * 4;
  tiles = ceil_divide(parts.length(), tile_size());
  tiles_per_part = ceil_divide(tiles, ceil_divide(blocks_to_count, parts.rows()));
  part_count = ceil_divide(tiles, tiles_per_part);
}

class RadixSort final : public SortSkeleton {
 public:
  RadixSort(kernel::Loop planned, const Sort& sort, const Chip& chip)
      : SortSkeleton(std::move(planned), sort, "radix sort", source) {
    const RadixShape shape(parts(), chip);
    define_block(shape.threads, shape.min_blocks, shape.shared_bytes());
    define("items", shape.items);
    define("passes", shape.passes);
    define("digit_bits", shape.digit_bits);
    define("has_tail", parts().length() % shape.tile_size() != 0);
    define("is_scanned", shape.is_scanned());
    define("scanned_digits", shape.scanned_digits());
    define("count_step", count_step);
    define("scan_step", scan_step);
    add_stages(shape);

    const std::int64_t counts_bytes = parts().rows() * shape.digits() * 4;
    const std::array counts_offsets{
        reserve(shape.part_count * counts_bytes),
        reserve(shape.is_scanned() ? (shape.part_count + 1) * counts_bytes : 0),
        reserve(shape.tiles * counts_bytes)};
    // The passes between the first and the last alternate between two copies.
    std::array<std::int64_t, 2> keys_offsets = {}, values_offsets = {};
    for (int copy = 0; copy < std::min(shape.passes - 1, 2); ++copy) {
      keys_offsets[copy] = reserve(loop().size() * shape.key_bytes);
      values_offsets[copy] = reserve(loop().size() * shape.value_bytes);
    }

    Arguments& arguments = define_sort_launch(parts().rows());
    arguments.add("parts", shape.part_count);
    arguments.add("tiles", shape.tiles);
    arguments.add("tiles_per_part", shape.tiles_per_part, Arguments::Type::divisor);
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

  void add_stages(const RadixShape& shape) {
    for (std::int64_t pass = 0; pass < shape.passes; ++pass) {
      const bool reads_across = pass == 0 && parts().lies_across(parts().prologue());
      const bool writes_across =
          pass == shape.passes - 1 && parts().lies_across(parts().epilogue());
      stages_.push_back({count_step, pass, shape.part_count, reads_across});
      if (shape.is_scanned())
        stages_.push_back({scan_step, pass, shape.digits() / shape.scanned_digits(), false});
      stages_.push_back({scatter_step, pass, shape.tiles, reads_across || writes_across});
    }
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
