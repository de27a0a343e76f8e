#include "cuda/row_shape.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>  // KNOB
#include <numeric>

namespace fusewise::gpu {
namespace {

using plan::Loop;
using plan::Operand;

int knob(const char* name, int usual) {  // KNOB
  const char* text = std::getenv(name);
  return text ? std::atoi(text) : usual;
}

constexpr int max_steps = 16;
constexpr int max_block_threads = 1024;
/// What a thread keeps in registers.
constexpr int max_kept_bytes_per_thread = 128;
constexpr int max_threads_that_keep = 512;
constexpr int max_kept_slots = 8;
constexpr int board_bytes = 16 << 10;
constexpr int sector_bytes = 32;

int power_at_least(std::int64_t n, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<std::uint64_t>(std::min<std::int64_t>(n, most))));
}

int power_at_most(std::int64_t n, int most) {
  return static_cast<int>(
      std::bit_floor(static_cast<std::uint64_t>(std::clamp<std::int64_t>(n, 1, most))));
}

int word_bytes(std::span<const plan::Slot> slots) {
  return std::ranges::find(slots, 64, &plan::Slot::bits) != slots.end() ? 8 : 4;
}

class Fitter {
 public:
  Fitter(RowShape& shape, const Loop& loop, const plan::Passes& passes, const Chip& chip)
      : shape_(shape),
        loop_(loop),
        chip_(chip),
        has_one_pass_(passes.each.size() == 1),
        fold_bytes_(std::max<int>(std::ssize(passes.folds()), 1) * shape.fold_word_bytes),
        kept_bytes_(passes.kept().size() <= max_kept_slots
                        ? static_cast<int>(passes.kept().size()) * shape.kept_word_bytes
                        : 0),
        max_positions_(max_positions_per_thread(loop)) {
    for (const Operand& operand : loop.operands) {
      if (is_bulk_in_rows(loop, operand) && operand.role == plan::Role::load) {
        loaded_bits_ += operand.fields * operand.bits;
      }
    }
    leader_bits_ = loop.leader().fields * loop.leader().bits;
    if (kept_bytes_ > 0) {
      max_positions_ = power_at_most(max_kept_bytes_per_thread / kept_bytes_, max_positions_);
    }
  }

  void fit() {
    choose_lanes();
    shape_.teams = loop_.size() / shape_.length / shape_.row_lanes();
    shape_.is_across ? fit_across() : fit_along();
    shape_.gather = power_at_most(128 / (fold_bytes_ * shape_.row_lanes()), 16);
  }

 private:
  /// The widest vectors in which every bulk operand can move.
  void choose_lanes() {
    int& lanes = shape_.lanes;
    lanes = std::min(max_positions_, vector_bytes);
    if (shape_.is_across) {
      lanes = power_at_most(64 / fold_bytes_, lanes);
      lanes = static_cast<int>(std::gcd<std::int64_t>(lanes, loop_.extents.back()));
    }
    for (const Operand& operand : loop_.operands) {
      if (!is_bulk_in_rows(loop_, operand) || operand.strides.back() == 0) continue;
      lanes = std::min(lanes, widest_lanes(operand));
      while (lanes > 1 && !is_vector(choose_access(loop_, operand, loop_.inner(), lanes)))
        lanes /= 2;
    }
  }

  /// Enough for a thread to have `bytes` in flight.
  int steps_for(int bytes) const {
    const int most = std::min(max_positions_ / shape_.lanes, knob("K_MAXSTEPS", max_steps));
    return power_at_least(ceil_divide(8 * bytes, std::max(loaded_bits_, 8) * shape_.lanes), most);
  }

  void count_tiles() {
    shape_.tiles_per_part = shape_.tiles = ceil_divide(shape_.length, shape_.tile_length());
  }

  /// Into parts that fit on the board, and smaller ones while there are few blocks.
  void split(int blocks_per_multiprocessor) {
    const std::int64_t wanted = std::int64_t{blocks_per_multiprocessor} * chip_.multiprocessors;
    shape_.tiles_per_part =
        std::max(power_at_most(std::min(shape_.tiles * shape_.groups / wanted, shape_.tiles - 1),
                               shape_.capacity),
                 std::min(shape_.squads, shape_.capacity));
  }

  void fit_along() {
    shape_.steps = steps_for(knob("K_FLIGHT", 64));
    const std::int64_t vectors = ceil_divide(shape_.length, shape_.lanes);
    if (vectors <= std::int64_t{warp_threads} * shape_.steps) return fit_short_rows(vectors);

    shape_.width = warp_threads;
    shape_.groups = shape_.teams;
    count_tiles();
    const int warps = knob("K_WARPS", block_threads / warp_threads);
    if (shape_.tiles <= (kept_bytes_ > 0 ? max_threads_that_keep / warp_threads : warps)) {
      shape_.keeps_values = kept_bytes_ > 0;
      shape_.capacity = power_at_least(std::max<std::int64_t>(shape_.tiles, warps), warp_threads);
      return set_warps(shape_.capacity);
    }
    if (kept_bytes_ > 0 && keep_in_shared_memory()) return;

    shape_.capacity = power_at_most(board_bytes / 2 / fold_bytes_, warp_threads * warp_threads);
    const std::int64_t row_bytes = shape_.length * std::max(loaded_bits_, leader_bits_) / 8;
    // Later passes find a row in L2 if few are under way at once.
    const bool rereads = !has_one_pass_ && shape_.teams >= chip_.multiprocessors;
    const bool starves =
        !rereads && row_bytes > 128 << 10 && shape_.teams < 32 * chip_.multiprocessors;
    if (shape_.tiles <= shape_.capacity && !starves) {
      return set_warps(rereads ? max_block_threads / warp_threads : warps);
    }
    shape_.squads = warps;
    shape_.threads = shape_.max_threads = warps * warp_threads;
    split(knob("K_SPLIT", 32));
  }

  /// A row is one tile, and a warp may take several.
  void fit_short_rows(std::int64_t vectors) {
    const int padded = power_at_least(vectors, warp_threads * shape_.steps);
    const int vector_bits = shape_.lanes * leader_bits_;
    // A squad's accesses should cover two sectors, while each thread still has a vector's worth.
    const int covering =
        std::min(2 * 8 * sector_bytes, padded * vector_bits * vector_bits / (8 * vector_bytes));
    shape_.width = power_at_most(std::max(padded / shape_.steps, covering / vector_bits),
                                 std::min(padded, warp_threads));
    shape_.steps = padded / shape_.width;
    shape_.groups = ceil_divide(shape_.teams, block_threads / shape_.width);
    shape_.keeps_values = kept_bytes_ > 0;
    count_tiles();
  }

  /// As few as take the tiles in the rounds that `most` would.
  void set_warps(int most) {
    shape_.squads = static_cast<int>(ceil_divide(shape_.tiles, ceil_divide(shape_.tiles, most)));
    if (knob("K_ALLWARPS", 0) && shape_.tiles > most) shape_.squads = most;  // KNOB
    shape_.threads = shape_.squads * warp_threads;
    shape_.max_threads = most * warp_threads;
  }

  bool keep_in_shared_memory() {
    constexpr int capacity = 256, reserved_bytes = 1024;
    const std::int64_t kept = shape_.tiles * shape_.tile_length() * kept_bytes_;
    const std::int64_t bytes = kept + (capacity + warp_threads) * fold_bytes_;
    if (shape_.tiles > capacity || bytes > chip_.shared_bytes ||
        capacity * fold_bytes_ > board_bytes)
      return false;
    const int blocks =
        power_at_most((chip_.shared_bytes + reserved_bytes) / (bytes + reserved_bytes), 4);
    shape_.keeps_values = true;
    shape_.kept_bytes = static_cast<int>(kept);
    shape_.capacity = capacity;
    shape_.min_blocks = blocks;
    set_warps(knob("K_SMWARPS", max_block_threads / warp_threads) / blocks);
    if (blocks <= knob("K_PERSIST", 2))
      shape_.resident_blocks = std::int64_t{blocks} * chip_.multiprocessors;
    return true;
  }

  void fit_across() {
    const int bytes_per_thread = fold_bytes_ * shape_.lanes;
    shape_.steps = power_at_least(shape_.length, steps_for(knob("K_XFLIGHT", 128)));
    count_tiles();
    shape_.threads = power_at_most(2 * board_bytes / bytes_per_thread, block_threads);
    const int wide =
        power_at_least(loop_.extents.back() / shape_.lanes, knob("K_COLS", 128) / shape_.lanes);
    shape_.squads = power_at_least(shape_.tiles, std::max(shape_.threads / wide, 1));

    // To keep its values a team needs a squad for each tile, which leaves the block narrow.
    const int narrow =
        std::min<int>(ceil_divide(8 * sector_bytes, shape_.lanes * leader_bits_), wide);
    const int most_threads =
        power_at_most(2 * board_bytes / bytes_per_thread, max_threads_that_keep);
    if (kept_bytes_ > 0 && shape_.tiles * power_at_least(narrow, most_threads) <= most_threads) {
      shape_.keeps_values = true;
      shape_.squads = power_at_least(shape_.tiles, most_threads);
      shape_.threads =
          power_at_least(std::max(shape_.threads, 2 * narrow * shape_.squads), most_threads);
    }
    shape_.max_threads = shape_.threads;
    shape_.width = shape_.threads / shape_.squads;
    shape_.groups = ceil_divide(shape_.teams, shape_.width);
    shape_.capacity = shape_.squads;
    if (shape_.tiles <= shape_.squads) return;
    shape_.capacity = std::max(
        {power_at_most(knob("K_BOARD", board_bytes) / (bytes_per_thread * shape_.width), 1 << 12),
         shape_.squads, 2});
    if (shape_.tiles > shape_.capacity) split(knob("K_XSPLIT", 8));
  }

  RowShape& shape_;
  const Loop& loop_;
  const Chip& chip_;
  bool has_one_pass_;
  /// For one element: of all the folds, and of the kept values if there are few enough to keep.
  int fold_bytes_;
  int kept_bytes_;
  int max_positions_;
  int loaded_bits_ = 0;
  int leader_bits_ = 0;
};

}  // namespace

bool is_bulk_in_rows(const Loop& loop, const Operand& operand) {
  return !loop.is_per_row(operand) && is_bulk(loop, operand);
}

RowShape::RowShape(const Loop& loop, const plan::Passes& passes, const Chip& chip)
    : is_across(loop.is_across()),
      length(loop.row_length()),
      fold_word_bytes(word_bytes(passes.folds())),
      kept_word_bytes(word_bytes(passes.kept())) {
  Fitter(*this, loop, passes, chip).fit();
}

}  // namespace fusewise::gpu
