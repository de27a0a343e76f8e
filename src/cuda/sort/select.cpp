// Fits a sort that keeps few results to select.cuh.

#include <bit>
#include <cmath>

#include "cuda/sort/sort_skeleton.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Sort;

constexpr std::string_view source =
#include "sort_rows.cuh.inc"
// The skeleton comes after what it uses.
#include "bitonic.cuh.inc"
#include "select.cuh.inc"
    ;

constexpr int max_team = 1024;
/// Of a multiprocessor.
constexpr int resident_threads = 1024;

int power_of_two_within(std::int64_t wanted, int least, int most) {
  return static_cast<int>(
      std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(wanted, least, most)));
}

class Selection final : public SortSkeleton {
 public:
  Selection(kernel::Loop planned, const Sort& sort, const Chip& chip)
      : SortSkeleton(std::move(planned), sort, "selection", source),
        word_bits_(choose_word_bits(parts(), true)) {
    const std::int64_t length = parts().length();
    const int team = choose_team(chip);
    const int threads = team == warp_threads ? 4 * warp_threads : team;
    const int lanes = choose_lanes(team);
    const std::int64_t part_length = choose_part_length(chip, team, lanes);
    part_count_ = ceil_divide(length, part_length);
    const std::int64_t vectors = ceil_divide(part_length, std::int64_t{team} * lanes);

    const int word_bytes = word_bits_ / 8;
    const int selecting_bytes = threads * (2 * word_bytes + 2) + threads / team * (word_bytes + 8);
    define_block(threads, resident_threads / threads, selecting_bytes);
    define_words(word_bits_, true, team, chip);
    define("lanes", lanes);
    define("steps", inlines_prologue() ? power_of_two_within(vectors, 1, lanes > 2 ? 4 : 8) : 1);
    const std::int64_t candidates = ceil_divide(vectors * lanes * sort.count, team);
    define("batch", power_of_two_within(candidates, 1, word_bits_ > 64 ? 4 : 8));
    define("has_tail", length % lanes != 0);
    define("is_split", part_count_ > 1);

    const std::int64_t row_blocks = ceil_divide(parts().rows(), threads / team);
    Arguments& arguments = define_sort_launch(row_blocks, lanes);
    arguments.add("row_blocks", row_blocks, Arguments::Type::divisor);
    arguments.add("count_divisor", sort.count, Arguments::Type::divisor);
    arguments.add("parts", part_count_);
    arguments.add("part_length", part_length);
    static constexpr std::array<Stage, 2> stages{{{0}, {1}}};
    arguments.add_for_each_stage<Stage>("is_merging", stages, &Stage::is_merging);
  }

  std::int64_t workspace_bytes() const override {
    if (part_count_ == 1) return 0;
    return parts().rows() * part_count_ * parts().sort.count * word_bits_ / 8;
  }

 private:
  struct Stage {
    std::int64_t is_merging;
  };

  std::size_t stage_count() const override { return part_count_ > 1 ? 2 : 1; }
  std::int64_t parts_in_stage(std::size_t stage) const override {
    return stage == 0 ? part_count_ : 1;
  }

  /// With more threads for each result, less of the row is read again. But their words take longer
  /// to sort, which a small selection waits for.
  int choose_team(const Chip& chip) const {
    constexpr std::int64_t share = 256;
    const bool is_large = loop().size() >= share / 4 * resident_threads * chip.multiprocessors;
    return std::max(
        power_of_two_within(4 * parts().sort.count, warp_threads, max_team),
        power_of_two_within(parts().length() / share, warp_threads, is_large ? 512 : 256));
  }

  /// Every thread must get a vector.
  int choose_lanes(int team) const {
    int lanes = inlines_prologue() ? 8 : 2;
    for (const kernel::Operand& operand : parts().prologue()) {
      if (operand.role == kernel::Role::load && operand.strides.back() != 0)
        lanes = std::min(lanes, widest_lanes(operand));
    }
    while (std::int64_t{lanes} * team > parts().length()) lanes /= 2;
    return lanes;
  }

  /// Rows are split to fill the chip, while the second launch stays short beside the first.
  std::int64_t choose_part_length(const Chip& chip, int team, int lanes) const {
    constexpr std::int64_t min_share = 16;
    const std::int64_t length = parts().length();
    const std::int64_t count =
        std::min({std::int64_t{chip.multiprocessors} * resident_threads / team / parts().rows(),
                  ceil_divide(length, min_share * team),
                  static_cast<std::int64_t>(std::sqrt(length / parts().sort.count))});
    if (count < 2 || length <= 2 * min_share * team) return length;
    return round_up(ceil_divide(length, count), std::int64_t{team} * lanes);
  }

  int word_bits_;
  std::int64_t part_count_ = 1;
};

}  // namespace

std::unique_ptr<kernel::Schedule> try_selection(kernel::Loop& loop, const Sort& sort,
                                                const Chip& chip) {
  constexpr std::int64_t min_length = 64, min_ratio = 8;
  if (sort.values == Sort::Values::computed || sort.count > max_team / 2 ||
      loop.extents.back() < std::max(min_length, min_ratio * sort.count)) {
    return nullptr;
  }
  return std::make_unique<Selection>(std::move(loop), sort, chip);
}

}  // namespace fusewise::gpu
