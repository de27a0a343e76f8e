#include "cuda/reduce/row_shape.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace fusewise::gpu {
namespace {

using kernel::Loop;
using kernel::Operand;

constexpr int max_steps = 32;
constexpr int block_warps = block_threads / warp_threads;
constexpr int max_block_threads = 1024;
/// What a thread holds in registers: values for a later pass, and the stack of an ordered
/// reduction.
constexpr int max_kept_bytes_per_thread = 128;
constexpr int max_stack_bytes = 128;
constexpr int max_threads_that_keep = 512;
constexpr int max_kept_slots = 8;
constexpr int max_light_cost = 40, min_heavy_cost = 24;
constexpr int shared_partials_bytes = 16 << 10;
constexpr int sector_bytes = 32;
constexpr std::int64_t min_large_size = 1 << 21;
/// For each thread.
constexpr int bytes_in_flight_along = 64, bytes_in_flight_across = 128;
/// For each multiprocessor. With much more, L2 drops some before their use.
constexpr int prefetched_bytes = 32 << 10;
/// Across rows, a block reads runs of memory this long.
constexpr int run_bytes = 256;

int word_bytes(std::span<const kernel::Slot> slots) {
  return std::ranges::find(slots, 64, &kernel::Slot::bits) != slots.end() ? 8 : 4;
}

/// Whether a misaligned vector of narrow elements is worth cutting from the words around it.
bool is_shifted(const Loop& loop, const Operand& operand, int lanes) {
  return !loop.is_across() && operand.role == kernel::Role::load && operand.fields == 1 &&
         (operand.bits == 8 || operand.bits == 16) &&
         loop.row_length() * operand.bits > 8 * sector_bytes && lanes * operand.bits >= 32 &&
         choose_access(loop, operand, loop.inner(), lanes) == Access::adjacent;
}

int bits_to_count(std::int64_t extent) {
  return std::bit_width(static_cast<std::uint64_t>(extent - 1));
}

std::int64_t padded_length(const Loop& loop) {
  Shape extents = row_extents(loop);
  for (std::size_t i = 0; i + 1 < extents.size(); ++i)
    extents[i] = std::int64_t{1} << bits_to_count(extents[i]);
  return element_count(extents);
}

class Fitter {
 public:
  Fitter(RowShape& shape, const Loop& loop, const kernel::Nest& nest, const Chip& chip)
      : shape_(shape),
        loop_(loop),
        chip_(chip),
        has_one_pass_(nest.usual_count() == 1),
        reuses_loads_(loop.only_reduces_reused()),
        is_ordered_(std::ranges::any_of(nest.regions, &kernel::Region::is_ordered)),
        accumulator_bytes_(std::max<int>(std::ssize(nest.accumulators()), 1) *
                           shape.accumulator_word_bytes),
        kept_bytes_(nest.kept().size() <= max_kept_slots
                        ? static_cast<int>(nest.kept().size()) * shape.kept_word_bytes
                        : 0),
        max_positions_(max_positions_per_thread(loop)) {
    for (const Operand& operand : loop.operands) {
      element_operands_ += loop.is_per_row(operand) ? 0 : operand.fields;
      has_indices_ |= operand.role == kernel::Role::index && !loop.is_per_row(operand);
      stores_elements_ |= operand.role == kernel::Role::store && !loop.is_per_row(operand);
      if (is_bulk_in_rows(loop, operand) && operand.role != kernel::Role::store &&
          operand.rereads < 0) {
        loaded_bits_ += operand.moved_bits();
      }
    }
    leader_bits_ = loop.leader().fields * loop.leader().bits;
    for (const Operand& operand : loop.operands) {
      if (operand.indexed_bytes != 0 && is_bulk_in_rows(loop, operand))
        leader_bits_ = operand.moved_bits();
    }
    if (reuses_loads_ && shape.is_across) {
      // The lanes share most loads, so only the size of the code limits them.
      max_positions_ = power_at_most(max_cost_per_thread / loop.cost, 64);
    } else if (kept_bytes_ > 0) {
      // Each pass holds only some of the operands and of the code.
      max_positions_ = power_at_most(
          (is_summed_ ? 3 : 2) * max_kept_bytes_per_thread / 2 / kept_bytes_, 2 * max_positions_);
    } else if (has_one_pass_ && !stores_elements_ && !shape.is_across && leader_bits_ <= 8) {
      // It takes more narrow elements to have enough bytes in flight, and they share registers.
      max_positions_ *= 16 / leader_bits_;
    }
  }

  void fit() {
    choose_lanes();
    shape_.rows = loop_.size() / loop_.row_size() / shape_.row_lanes();
    if (is_summed_)
      shape_.rows =
          shape_.rows / loop_.extents[0] * ceil_divide(loop_.extents[0], loop_.summed_rows());
    shape_.is_across ? fit_across() : fit_along();
    // Large loops repay a kernel that has no steps past the end of a row.
    if (!shape_.is_across && shape_.tiles == 1 && !shape_.has_gaps &&
        loop_.size() >= min_large_size)
      shape_.used_steps = static_cast<int>(ceil_divide(shape_.length, shape_.width * shape_.lanes));
    shape_.partials_per_thread = power_at_most(128 / thread_bytes(), 16);
  }

 private:
  /// The widest vectors in which every bulk operand can move.
  void choose_lanes() {
    int& lanes = shape_.lanes;
    lanes = std::min(max_positions_, vector_bytes);
    if (shape_.is_across) {
      lanes = power_at_most((is_ordered_ && !reuses_loads_ ? 32 : 64) / accumulator_bytes_, lanes);
      if (accumulator_bytes_ <= 32) lanes = std::max(lanes, std::min(32 / leader_bits_, 2));
      if (reuses_loads_) lanes = std::min(lanes, 4);
      lanes = static_cast<int>(std::gcd<std::int64_t>(lanes, loop_.extents.back()));
    }
    shape_.narrow_lanes(loop_);
    // Loading neighbours one by one costs less than combining totals among threads.
    if (!shape_.is_across && is_ordered_ && !stores_elements_ &&
        loop_.leader().strides.back() == 1) {
      lanes = std::max(lanes, power_at_most(64 / leader_bits_, std::min(max_positions_, 4)));
    }
    if (!shape_.is_across) lanes = power_at_least(loop_.row_length(), lanes);
  }

  int most_steps() const { return std::min(max_positions_ / shape_.lanes, max_steps); }

  /// Enough for a thread to have `bytes` in flight.
  int steps_for(int bytes) const {
    if (reuses_loads_) return std::min(most_steps(), shape_.is_across ? 16 : 4);
    return power_at_least(ceil_divide(8 * bytes, std::max(loaded_bits_, 4) * shape_.lanes),
                          most_steps());
  }

  void set_steps(int steps) {
    shape_.steps = steps;
    shape_.tiles_per_part = shape_.tiles = ceil_divide(shape_.length, shape_.tile_length());
  }

  void fit_along() {
    const std::int64_t vectors = ceil_divide(shape_.length, shape_.lanes);
    const int steps = std::min(steps_for(bytes_in_flight_along), max_steps / 2);
    if (vectors <= std::int64_t{warp_threads} * steps) return fit_short_rows(vectors, steps);
    // Blocks of two warps that only read would end faster than the GPU can start new ones.
    if (!stores_elements_ && 2 * steps <= most_steps() &&
        vectors <= std::int64_t{warp_threads} * 2 * steps) {
      return fit_short_rows(vectors, 2 * steps);
    }

    shape_.width = warp_threads;
    shape_.row_blocks = shape_.rows;
    set_steps(steps);
    if (kept_bytes_ > 0 && keep_long_rows()) return;
    set_steps(steps);
    if (shape_.tiles <= block_warps) {
      shape_.max_partials = block_warps;
      return set_warps(block_warps);
    }

    shape_.max_partials =
        power_at_most(shared_partials_bytes / 2 / accumulator_bytes_, warp_threads * warp_threads);
    const std::int64_t row_bytes = shape_.length * std::max(loaded_bits_, leader_bits_) / 8;
    // Later passes find a row in L2 if few are under way at once.
    const bool rereads = !has_one_pass_ && shape_.rows >= chip_.multiprocessors;
    const bool underfills =
        !rereads && row_bytes > 128 << 10 && shape_.rows < 32 * chip_.multiprocessors;
    if (is_summed_)
      shape_.max_partials = std::max(power_at_least(shape_.tiles, 1 << 10), block_warps);
    if (is_summed_) return set_warps(block_warps);
    if (shape_.tiles <= shape_.max_partials && !underfills) {
      return set_warps(rereads || shape_.rows < 2 * chip_.multiprocessors
                           ? max_block_threads / warp_threads
                           : block_warps);
    }
    // A part has no more tiles than shared memory has partial results, and fewer while there are
    // few blocks.
    const std::int64_t wanted_blocks = 16 * chip_.multiprocessors;
    shape_.subwarps = block_warps;
    shape_.tiles_per_part = std::max(
        power_at_most(std::min(shape_.tiles * shape_.row_blocks / wanted_blocks, shape_.tiles - 1),
                      shape_.max_partials),
        block_warps);
  }

  /// A row is one tile, and a warp may take several.
  void fit_short_rows(std::int64_t vectors, int steps) {
    const int padded = power_at_least(vectors, warp_threads * steps);
    // Few rows take more threads each, to fill the chip.
    while (steps > 1 && padded / steps < warp_threads &&
           shape_.rows * (padded / steps) < max_block_threads * chip_.multiprocessors &&
           loop_.size() >= min_large_size / 8) {
      steps /= 2;
    }
    const int vector_bits = shape_.lanes * leader_bits_;
    // A subwarp's accesses should cover a sector, while each thread still has a vector's worth.
    const int covering =
        std::min(8 * sector_bytes * (stores_elements_ && vector_bits >= 64 ? 2 : 1),
                 padded * vector_bits * vector_bits / (8 * vector_bytes));
    shape_.width = power_at_most(std::max(padded / steps, covering / vector_bits),
                                 std::min(padded, warp_threads));
    shape_.rows_per_block = (is_summed_ ? warp_threads : block_threads) / shape_.width;
    shape_.row_blocks = ceil_divide(shape_.rows, shape_.rows_per_block);
    shape_.keeps_values = kept_bytes_ > 0;
    set_steps(padded / shape_.width);
  }

  /// The fewest warps that take the tiles in as many rounds as `most` would.
  void set_warps(int most) {
    shape_.subwarps = static_cast<int>(ceil_divide(shape_.tiles, ceil_divide(shape_.tiles, most)));
    shape_.max_threads = most * warp_threads;
  }

  /// Gives each tile a warp, if a block or a cluster has enough.
  bool keep_long_rows() {
    constexpr int most_warps = max_threads_that_keep / warp_threads;
    // Single elements need long tiles to pay for a warp's own work, if registers allow.
    const int most_short_tiles = shape_.lanes == 1 && element_operands_ <= 2 ? 2 : block_warps;
    if (shape_.tiles > most_short_tiles) set_steps(most_steps());
    if (shape_.tiles > std::int64_t{is_summed_ ? 1 : chip_.cluster_blocks()} * most_warps)
      return false;

    const int tiles = static_cast<int>(shape_.tiles);
    shape_.keeps_values = true;
    shape_.subwarps = tiles <= block_warps || is_summed_ ? tiles : warps_in_cluster_block(tiles);
    shape_.cluster_blocks = static_cast<int>(ceil_divide(tiles, shape_.subwarps));
    shape_.max_partials =
        power_at_least(std::max(shape_.cluster_blocks * shape_.subwarps, block_warps), 1 << 10);
    if (tiles > block_warps) shape_.max_threads = shape_.threads();

    // A light formula needs 48 registers. Others get 64, or 80 if they have 64-bit indices.
    const bool is_light = tiles > block_warps && element_operands_ <= 2 &&
                          loop_.cost <= max_light_cost && shape_.kept_word_bytes == 4;
    shape_.min_blocks = std::max(1, (is_light                     ? 1280
                                     : has_indices_ || is_summed_ ? 768
                                                                  : 1024) /
                                        shape_.max_threads);
    shape_.prefetch_distance =
        ceil_divide(std::int64_t{8} * prefetched_bytes * chip_.multiprocessors,
                    shape_.length * std::max(loaded_bits_, 8));
    return true;
  }

  /// Small blocks are best: while some wait for memory, the others on their multiprocessor compute.
  /// But a warp with no tile still holds registers.
  int warps_in_cluster_block(int tiles) const {
    const int fewest = std::max<int>(ceil_divide(tiles, chip_.cluster_blocks()), block_warps / 2);
    const int more = std::min(fewest + 1, max_threads_that_keep / warp_threads);
    return round_up(tiles, more) < round_up(tiles, fewest) ? more : fewest;
  }

  void fit_across() {
    set_steps(power_at_least(
        shape_.length,
        steps_for(loop_.cost < min_heavy_cost ? bytes_in_flight_across : bytes_in_flight_along)));
    const std::int64_t neighbours = loop_.extents.back() / shape_.lanes;
    // Neighbours that fall to two blocks are fetched by both, which a wider block makes rarer.
    const bool straddles = !std::has_single_bit(static_cast<std::uint64_t>(neighbours));
    int run = std::max(run_bytes * 8 / (shape_.lanes * leader_bits_), 1);
    if (straddles && shape_.rows <= 2 * run && loop_.size() >= 8 * min_large_size) run *= 2;
    const int wide = power_at_least(std::min(shape_.rows, (straddles ? 4 : 1) * neighbours), run);
    const int most_threads =
        power_at_most(2 * shared_partials_bytes / thread_bytes(), max_threads_that_keep);
    // To keep its values a row needs a thread for each tile, which leaves the block narrow.
    const int narrow =
        power_at_least(ceil_divide(8 * sector_bytes, shape_.lanes * leader_bits_), wide);
    // The partial results of a few long rows all fall to one block, so that had better be large.
    int threads = std::min(most_threads, shape_.rows <= wide ? 2 * block_threads : block_threads);
    shape_.keeps_values = kept_bytes_ > 0 && shape_.tiles * narrow <= most_threads;
    if (shape_.keeps_values) {
      shape_.subwarps = static_cast<int>(shape_.tiles);
      threads = power_at_least(std::max(threads, 2 * narrow * shape_.subwarps), most_threads);
    } else {
      choose_tiles_per_thread(std::max(threads / wide, 1));
    }
    shape_.max_partials = power_at_least(shape_.subwarps, threads);
    shape_.rows_per_block = shape_.width = threads / shape_.max_partials;
    // A few long rows, as the columns of a table are, would leave many threads of a block idle.
    if (shape_.rows < shape_.width && loop_.size() >= min_large_size / 2)
      shape_.rows_per_block = shape_.width = static_cast<int>(shape_.rows);
    shape_.max_threads = threads;
    shape_.min_blocks = max_threads_that_keep / threads;
    shape_.row_blocks = ceil_divide(shape_.rows, shape_.width);
    if (shape_.parts() == 1) return;
    shape_.max_partials =
        std::max({power_at_most(shared_partials_bytes / (thread_bytes() * shape_.width), 1 << 12),
                  shape_.subwarps, 2});
  }

  /// A thread takes as many tiles as registers allow, while enough threads are left to fill the
  /// chip.
  void choose_tiles_per_thread(int most_subwarps) {
    const std::int64_t wanted_threads =
        std::int64_t{max_block_threads} * chip_.multiprocessors *
        (reuses_loads_ ? 1 : power_at_most(8 * vector_bytes / (shape_.lanes * leader_bits_), 8)) /
        (loop_.cost >= min_heavy_cost ? 2 : 1);
    const int max_stack_depth =
        is_ordered_
            ? std::clamp((reuses_loads_ ? 3 : 2) * max_stack_bytes / 2 / thread_bytes(), 1, 6)
            : 10;
    std::int64_t& tiles_per_thread = shape_.tiles_per_thread;
    const auto threads_per_row = [&] { return ceil_divide(shape_.tiles, tiles_per_thread); };
    // A second launch would cost a small loop more than its idle threads do.
    const auto would_split = [&] {
      return loop_.bytes() < 1 << 20 && 2 * threads_per_row() > most_subwarps;
    };
    // The last of a few threads may have far fewer tiles than the others.
    const auto is_uneven = [&] {
      return threads_per_row() > 1 && 2 * threads_per_row() <= most_subwarps &&
             threads_per_row() <= 4;
    };
    // The last of a few blocks may leave most of its threads idle.
    const auto idles = [&] {
      return threads_per_row() > most_subwarps &&
             5 * threads_per_row() < 4 * round_up(threads_per_row(), most_subwarps);
    };
    tiles_per_thread = power_at_least(shape_.tiles, 1 << max_stack_depth);
    while (tiles_per_thread > 1 &&
           (is_uneven() || idles() ||
            (shape_.rows * threads_per_row() < wanted_threads && !would_split()))) {
      tiles_per_thread /= 2;
    }
    shape_.stack_depth = is_ordered_ && tiles_per_thread > 1 ? max_stack_depth : 0;
    shape_.subwarps = static_cast<int>(std::min<std::int64_t>(threads_per_row(), most_subwarps));
    shape_.tiles_per_part = shape_.subwarps * tiles_per_thread;
  }

  /// Of a thread's totals.
  int thread_bytes() const { return accumulator_bytes_ * shape_.row_lanes(); }

  RowShape& shape_;
  const Loop& loop_;
  const Chip& chip_;
  bool has_one_pass_;
  /// Whether all its loads come from the cache, so that arithmetic is the limit.
  bool reuses_loads_;
  bool is_ordered_;
  /// For one element: of all the accumulators, and of the kept values if there are few enough to
  /// keep.
  int accumulator_bytes_;
  int kept_bytes_;
  int max_positions_;
  bool stores_elements_ = false;
  bool has_indices_ = false;
  /// If so, one block must take a whole row, and keeps sums of rows in its shared memory.
  bool is_summed_ = loop_.summed_rows() > 1;
  int element_operands_ = 0;
  int loaded_bits_ = 0;
  int leader_bits_ = 0;
};

}  // namespace

int power_at_least(std::int64_t n, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<std::uint64_t>(std::min<std::int64_t>(n, most))));
}

int power_at_most(std::int64_t n, int most) {
  return static_cast<int>(
      std::bit_floor(static_cast<std::uint64_t>(std::clamp<std::int64_t>(n, 1, most))));
}

bool is_bulk_in_rows(const Loop& loop, const Operand& operand) {
  // Across indexed rows, it is their indices that move along the reduced axis.
  if (operand.indexed_bytes != 0 && loop.is_across()) return true;
  return !loop.is_per_row(operand) && is_bulk(loop, operand);
}

Shape row_extents(const Loop& loop) {
  Shape extents{loop.row_length()};
  for (std::size_t axis = loop.outer_reduced; axis-- > 0;) extents.push_back(loop.extents[axis]);
  return extents;
}

bool suits_rows(const Loop& loop) {
  // After a longer first axis, little is left for a second kernel.
  constexpr std::int64_t max_first_extent = 1024, max_length = 1 << 30;
  // Idle lanes are a small price for not reading the rows again.
  const std::int64_t max_padding_percent = loop.stores_any(/*per_row=*/false) ? 80 : 40;
  if (loop.outer_reduced > 2 || loop.row_length() > max_first_extent ||
      loop.row_size() > max_length ||
      100 * padded_length(loop) > (100 + max_padding_percent) * loop.row_size()) {
    return false;
  }
  // The neighbours in memory must lie along the axis that threads do.
  const Strides& strides = loop.leader().strides;
  return std::all_of(strides.begin(), strides.begin() + loop.outer_reduced,
                     [&](std::int64_t stride) {
                       return stride == 0 || std::abs(stride) > std::abs(strides.back());
                     });
}

RowTiling::RowTiling(const Loop& loop, const kernel::Nest& nest)
    : is_across(loop.is_across()),
      length(padded_length(loop)),
      has_gaps(length != loop.row_size()),
      accumulator_word_bytes(word_bytes(nest.accumulators())) {
  const Shape extents = row_extents(loop);
  for (std::size_t i = 0; i + 1 < extents.size(); ++i) axis_bits.at(i) = bits_to_count(extents[i]);
}

void RowTiling::narrow_lanes(const Loop& loop) {
  for (const Operand& operand : loop.operands) {
    if (!is_bulk_in_rows(loop, operand) ||
        choose_access(loop, operand, loop.inner(), 1) == Access::broadcast)
      continue;
    if (operand.summed_rows == 1) lanes = std::min(lanes, widest_lanes(operand));
    if (is_shifted(loop, operand, 64 / operand.bits)) continue;
    while (lanes > 1 && !is_vector(choose_access(loop, operand, loop.inner(), lanes))) lanes /= 2;
  }
}

RowShape::RowShape(const Loop& loop, const kernel::Nest& nest, const Chip& chip)
    : RowTiling(loop, nest), kept_word_bytes(word_bytes(nest.kept())) {
  Fitter(*this, loop, nest, chip).fit();
}

bool RowShape::packs_steps(const Loop& loop, const Operand& operand) const {
  if (!is_across || operand.role != kernel::Role::load || operand.bits < 32 || operand.fields > 1 ||
      operand.repeat > 1 || operand.strides.back() != 0) {
    return false;
  }
  const int count = widest_lanes(operand);
  return steps >= count && loop.row_length() % count == 0 &&
         choose_access(loop, operand, loop.row_axis(), count) == Access::vector;
}

Access RowTiling::access_of(const Loop& loop, const Operand& operand) const {
  if (is_shifted(loop, operand, lanes)) return Access::shifted;
  return choose_access(loop, operand, loop.inner(), lanes);
}

}  // namespace fusewise::gpu
