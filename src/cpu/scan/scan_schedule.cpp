// A scan takes its rows a tile at a time, in the cache. The prologue fills the lowest level of the
// tile's tree, one sweep goes up to its total, and another comes down with all that precedes it.

#include <atomic>
#include <cstring>
#include <thread>

#include "cpu/reduce/batching.hpp"
#include "cpu/runtime/thread_buffer.hpp"
#include "cpu/runtime/threads.hpp"
#include "cpu/scan/pass_schedule.hpp"
#include "cpu/scan/schedules.hpp"

namespace fusewise::host {
namespace {

/// A tile's tree takes twice this. Along rows its top levels are short and slow, so tiles are
/// large. So are those that threads share, which then wait for each other less often.
constexpr std::int64_t small_tile_bytes = 8 << 10, tile_bytes = 64 << 10;
/// Across rows, a batch of this many reads runs of memory that are long enough for full speed.
constexpr std::int64_t max_width = 2048, min_tile_across = 4;
constexpr std::int64_t min_shared_width = 256, min_batches_per_thread = 8;
/// A sweep works in pairs of whole vectors.
constexpr std::int64_t slack = 2 * max_lanes;

class ScanSchedule final : public PassSchedule {
 public:
  ScanSchedule(kernel::Loop planned, const kernel::Nest& nest)
      : PassSchedule(std::move(planned), nest), threads_(choose_threads(loop(), 0)) {
    const std::int64_t length = loop().row_length(), neighbours = loop().extents[batch_axis()];
    const std::int64_t rows = loop().size() / length;
    std::int64_t width = 1;
    if (loop().is_across()) {
      const std::int64_t share = std::max(ceil_divide(rows, threads_), min_shared_width);
      const std::int64_t parts = ceil_divide(neighbours, std::min(max_width, share));
      width = std::min(round_up(ceil_divide(neighbours, parts), max_lanes), neighbours);
    }
    const std::int64_t batches = rows / neighbours * ceil_divide(neighbours, width);
    const std::int64_t columns = loop().is_across() ? round_up(width, max_lanes) : 1;
    const auto tile_of = [&](std::int64_t bytes) {
      return power_at_least(std::max(bytes / slot_bytes() / columns, min_tile_across));
    };
    shares_rows_ = batches % threads_ != 0 && batches < min_batches_per_thread * threads_ &&
                   length > 2 * tile_of(tile_bytes);
    const std::int64_t most =
        tile_of(shares_rows_ || !loop().is_across() ? tile_bytes : small_tile_bytes);
    tile_ = std::min(most, power_at_least(length));
    if (!loop().is_across())
      width = std::min({most / tile_, neighbours, ceil_divide(rows, threads_)});
    set_batches(width, loop().is_across() ? columns : tile_);
    if (!shares_rows_) threads_ = static_cast<int>(std::min<std::int64_t>(threads_, batch_count()));

    for (std::int64_t count = tile_; count > 0; count /= 2) {
      levels_.push_back(tree_size_);
      tree_size_ += round_up(count * (loop().is_across() ? columns : width), slack) + slack;
    }
    run_size_ = round_up(width, max_lanes);
    carry_size_ = 2 * run_size_ * (2 + std::bit_width(static_cast<std::uint64_t>(tile_count())));
  }

  std::string describe() const override {
    return fmt::format("scan {} rows, batches of {} in tiles of {} on {} thread{}{};{}",
                       loop().is_across() ? "across" : "along", width(), tile_, threads_,
                       threads_ == 1 ? "" : "s", shares_rows_ ? " that share each" : "",
                       describe_accesses());
  }

  void launch(const kernel::Code& code, std::span<const std::uint64_t> words,
              Stream /*stream*/) const override {
    if (shares_rows_) {
      for (std::int64_t batch = 0; batch < batch_count(); ++batch) share_batch(code, words, batch);
      return;
    }
    const auto work = [&](std::int64_t begin, std::int64_t end) {
      Worker worker(*this, code, words);
      const Values tree = reserve_tree(tree_size_ + carry_size_);
      for (std::int64_t batch = begin; batch < end; ++batch) {
        worker.move_to(batch);
        for (std::int64_t tile = 0; tile < tile_count(); ++tile) {
          poll_interrupts();
          sweep_up(worker, tile, tree);
          carry(worker, tile, tree, tree + tree_size_);
          sweep_down(worker, tile, tree);
        }
      }
    };
    threads_ == 1 ? work(0, batch_count())
                  : run_in_parallel(batch_count(), threads_, std::cref(work));
  }

 private:
  std::int64_t tile_count() const { return ceil_divide(loop().row_length(), tile_); }
  std::int64_t length_of(std::int64_t tile) const {
    return std::min(tile_, loop().row_length() - tile * tile_);
  }
  /// At a level of the tree. Along rows, those of a batch lie end to end.
  std::int64_t pairs_at(std::size_t level, const Worker& worker, std::int64_t tile) const {
    const std::int64_t earlier = loop().is_across() ? 0 : (worker.width() - 1) * tile_;
    return ((earlier + length_of(tile) - 1) >> (level + 1)) + 1;
  }

  /// The padding starts as zeros, since subnormals there would be slow.
  Values reserve_tree(std::int64_t size) const {
    const std::uintptr_t buffer = ThreadBuffer::of_task(size * slot_bytes());
    std::memset(reinterpret_cast<void*>(buffer), 0, size * slot_bytes());  // NOLINT(*-int-to-ptr)
    return {buffer, size};
  }

  void sweep_up(Worker& worker, std::int64_t tile, Values tree) const {
    worker.run(kernel::element_program(0), tile * tile_, length_of(tile), tree);
    for (std::size_t level = 0; level + 1 < levels_.size(); ++level) {
      worker.sweep(Sweep::up, tree + levels_[level], tree + levels_[level + 1],
                   pairs_at(level, worker, tile));
    }
  }

  /// Takes the total of a tile, and replaces it with that of the tiles before it.
  ///
  /// Each binary digit of the number of tiles so far has an entry on a stack: the total of its
  /// subtree, and that of all tiles up to its end. Beneath them lies an identity.
  void carry(Worker& worker, std::int64_t tile, Values tree, Values stack) const {
    const auto subtree = [&](int depth) { return stack + 2 * depth * run_size_; };
    const auto prefix = [&](int depth) { return subtree(depth) + run_size_; };
    const Values top = tree + levels_.back();
    const auto count = static_cast<std::uint64_t>(tile);
    const int before = std::popcount(count), after = std::popcount(count + 1);
    if (tile == 0) worker.clear(prefix(0));
    if (tile + 1 == tile_count()) return worker.copy(prefix(before), top);

    worker.copy(top, subtree(before + 1));
    worker.copy(prefix(before), top);
    for (int depth = before; depth >= after; --depth)
      worker.combine(subtree(depth), subtree(depth + 1), subtree(depth));
    worker.combine(prefix(after - 1), subtree(after), prefix(after));
  }

  void sweep_down(Worker& worker, std::int64_t tile, Values tree) const {
    for (std::size_t level = levels_.size() - 1; level-- > 0;) {
      worker.sweep(level > 0 ? Sweep::down : Sweep::last, tree + levels_[level],
                   tree + levels_[level + 1], pairs_at(level, worker, tile));
    }
    worker.run(kernel::last_row_program(1, false), tile * tile_, length_of(tile), tree);
  }

  /// The threads claim tiles in order, so the one that another waits for is always under way.
  void share_batch(const kernel::Code& code, std::span<const std::uint64_t> words,
                   std::int64_t batch) const {
    const Values stack{ThreadBuffer::of_launch(carry_size_ * slot_bytes()), carry_size_};
    alignas(line_bytes) std::atomic<std::int64_t> claimed = 0;
    alignas(line_bytes) std::atomic<std::int64_t> carried = 0;
    const auto work = [&](std::int64_t /*begin*/, std::int64_t /*end*/) {
      Worker worker(*this, code, words);
      worker.move_to(batch);
      const Values tree = reserve_tree(tree_size_);
      for (std::int64_t tile = claimed++; tile < tile_count(); tile = claimed++) {
        sweep_up(worker, tile, tree);
        while (carried != tile) std::this_thread::yield();
        carry(worker, tile, tree, stack);
        carried = tile + 1;
        sweep_down(worker, tile, tree);
        poll_interrupts();
      }
    };
    run_in_parallel(threads_, threads_, std::cref(work));
  }

  int threads_;
  bool shares_rows_ = false;
  /// A power of two.
  std::int64_t tile_ = 0;
  /// Where each level of a tile's tree starts, from its elements up to its total.
  std::vector<std::int64_t> levels_;
  std::int64_t tree_size_ = 0;
  /// Of one value for each row, and of the whole stack of carries.
  std::int64_t run_size_ = 0;
  std::int64_t carry_size_ = 0;
};

}  // namespace

std::unique_ptr<kernel::Schedule> schedule_scan(kernel::Loop loop, const kernel::Nest& nest) {
  return std::make_unique<ScanSchedule>(std::move(loop), nest);
}

}  // namespace fusewise::host
