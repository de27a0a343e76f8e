// The loops that run an attention's compiled functions.

#include <atomic>

#include "core/arena.hpp"
#include "cpu/attend/attention_schedule.hpp"
#include "cpu/attend/packed_products.hpp"
#include "cpu/attend/streamed_products.hpp"
#include "cpu/attend/strip_softmax.hpp"
#include "cpu/runtime/thread_buffer.hpp"
#include "cpu/runtime/threads.hpp"

namespace fusewise::host {
namespace {

/// Scores, counting those that are skipped as a few.
constexpr std::int64_t work_between_polls = 1 << 13, work_of_skipping = 16;
constexpr std::int64_t turns_of_streaming = 8, merged_bytes_for_thread = 256 << 10;

}  // namespace

/// Runs tasks on one thread.
class AttentionSchedule::Worker {
 public:
  /// `shared` has room for the sums of all the shared chunks.
  Worker(const AttentionSchedule& schedule, const AttentionTasks& tasks, const MachineCode& code,
         std::span<const std::uint64_t> words, std::uintptr_t shared)
      : schedule_(schedule),
        tasks_(tasks),
        head_(schedule.parts(), code, words, &arena_),
        shared_{shared, blocking_.sums_pitch} {}

  void run_tile(std::int64_t tile) {
    start(tile);
    with_care_if_needed(buffers_.totals, [&] {
      softmax_.clear(buffers_.totals, tile_.size());
      for (std::int64_t key = 0; key < end_of_keys(); key += chunk_keys_)
        sum_chunk(key, buffers_.sums);
    });
    store();
  }

  /// A task is a chunk of a tile, and leaves its sums in a place of its own.
  void run_chunk(std::int64_t task) {
    if (const std::int64_t tile = task / tasks_.shared_chunks; tile != tile_number_) start(tile);
    const Rows sums = shared_.from(task * tasks_.tile_rows);
    with_care_if_needed(sums, [&] {
      softmax_.clear(sums, tile_.size());
      sum_chunk(task % tasks_.shared_chunks * chunk_keys_, sums);
    });
  }

  void merge_chunks(std::int64_t tile) {
    move_to(tile);
    softmax_.clear(buffers_.totals, tile_.size());
    for (std::int64_t chunk = 0; chunk < tasks_.shared_chunks; ++chunk) {
      softmax_.merge({0, tile_.size()},
                     shared_.from((tile * tasks_.shared_chunks + chunk) * tasks_.tile_rows));
    }
    store();
  }

 private:
  Products& make_products() {
    if (blocking_.has_few_rows) return streamed_.emplace(context_);
    return packed_.emplace(context_);
  }

  void move_to(std::int64_t tile) {
    tile_number_ = tile;
    head_.move_to(tile / tasks_.tiles_of_head);
    // Later queries have more keys, and short tasks had better come last.
    const std::int64_t first =
        (tasks_.tiles_of_head - 1 - tile % tasks_.tiles_of_head) * tasks_.tile_rows;
    tile_ = {{first, std::min(first + tasks_.tile_rows, blocking_.rows)},
             schedule_.parts().group()};
    count_work(tile_.size() * work_of_skipping);
  }

  void start(std::int64_t tile) {
    move_to(tile);
    masking_.start(tile_);
    products_.pack_queries(tile_);
  }

  std::int64_t end_of_keys() const { return masking_.end_of(tile_.size() - 1); }

  /// A thread takes several tasks in a row, so the next key head is likely to be its own.
  HeadKeys next_span() const {
    const std::int64_t head = head_.key_head(), end = end_of_keys();
    if (span_.end < end) return {head, {span_.end, std::min(span_.end + blocking_.span_keys, end)}};
    if (head + 1 == tasks_.heads) return {head, {}};
    return {head + 1, {0, std::min<std::int64_t>(blocking_.span_keys, end)}};
  }

  void count_work(std::int64_t work) {
    work_ += work;
    if (work_ < work_between_polls) return;
    work_ = 0;
    poll_interrupts();
  }

  /// non_finite_values.hpp says why.
  void with_care_if_needed(Rows sums, const auto& sum) {
    sum();
    if (!masking_.hides_keys() || !NonFiniteValues::have_reached(attention_, sums, tile_.size()))
      return;
    stage_.non_finite = std::make_unique<NonFiniteValues>(attention_, blocking_);
    sum();
    stage_.non_finite.reset();
  }

  /// Unless chunks are shared, it also merges each strip's sums while they are in L1.
  void sum_chunk(std::int64_t first_key, Rows sums) {
    const std::int64_t end = std::min(first_key + chunk_keys_, end_of_keys());
    const bool merges = tasks_.shared_chunks == 0;
    has_sums_.assign(ceil_divide(tile_.size(), strip_rows_), 0);
    for (std::int64_t key = first_key; key < end; key += blocking_.span_keys) {
      span_ = {key, std::min(key + blocking_.span_keys, end)};
      count_work(work_of_skipping);
      const bool is_attended = masking_.enter(span_), is_last = span_.end == end;
      if (is_attended) products_.enter(span_, next_span());
      if (!is_attended && !is_last) continue;
      for (std::int64_t row = 0; std::uint8_t& has_sums : has_sums_) {
        const Interval strip{row, std::min(row + strip_rows_, tile_.size())};
        const Rows own = buffers_.keeps_sums || !merges ? sums.from(row) : sums;
        if (const Interval keys = is_attended ? masking_.keys_of(strip) : Interval{};
            !keys.is_empty()) {
          count_work(strip.size() * keys.size());
          softmax_.add(strip, keys, own, std::exchange(has_sums, 1) != 0);
        }
        if (merges && is_last && has_sums != 0) softmax_.merge(strip, own);
        row = strip.end;
      }
    }
  }

  void store() {
    const std::int64_t word = blocking_.word_bytes();
    const auto run = [&](const PartKernel& kernel, std::int64_t columns) {
      tile_.for_each_plane(columns, tile_.size(), [&](const Plane& plane, std::int64_t row) {
        kernel.run(head_, plane,
                   {buffers_.totals.from(row, RowSums::values * word),
                    buffers_.totals.from(row, RowSums::weights * word),
                    buffers_.totals.from(row, RowSums::scaled_reference * word),
                    buffers_.totals.from(row, RowSums::reference * word)});
      });
    };
    if (attention_.lse_stores > 0) run(kernels_.lse(), 1);
    if (attention_.has_dropout()) softmax_.discount_dropped(tile_.size());
    run(kernels_.epilogue(), attention_.value_size);
  }

  const AttentionSchedule& schedule_;
  const AttentionTasks& tasks_;
  const kernel::Attention& attention_ = schedule_.attention_;
  const AttentionBlocking& blocking_ = schedule_.blocking_;
  const PartKernels& kernels_ = schedule_.kernels_;
  std::int64_t strip_rows_ = blocking_.strip_rows;
  std::int64_t chunk_keys_ = attention_.chunk_keys();

  Arena<2048> arena_;
  HeadContext head_;
  Masking masking_{schedule_.parts(), kernels_, head_, &arena_};
  AttentionBuffers buffers_{schedule_.parts(), blocking_, tasks_.tile_rows};
  Rows shared_;
  Stage stage_{attention_, kernels_, head_, buffers_};
  AttentionContext context_{attention_, blocking_, kernels_, buffers_, head_, stage_};
  std::optional<StreamedProducts> streamed_;
  std::optional<PackedProducts> packed_;
  Products& products_ = make_products();
  StripSoftmax softmax_{context_, masking_, products_};

  /// For each strip, whether it has met a key of the chunk.
  std::pmr::vector<std::uint8_t> has_sums_{&arena_};

  std::int64_t tile_number_ = -1;
  TileRows tile_ = {};
  Interval span_;
  std::int64_t work_ = 0;
};

void AttentionSchedule::launch(const kernel::Code& code, std::span<const std::uint64_t> words,
                               Stream /*stream*/) const {
  const auto& machine_code = static_cast<const MachineCode&>(code);
  const AttentionTasks tasks = plan_tasks(machine_code, words);
  const std::int64_t chunks = tasks.tile_count() * tasks.shared_chunks;
  const std::int64_t shared_bytes = chunks * tasks.tile_rows * blocking_.sums_pitch;
  const std::uintptr_t shared = ThreadBuffer::of_launch(shared_bytes);

  // Tasks differ in length, so each thread takes more whenever it is free.
  const auto share = [&](std::int64_t count, std::int64_t most_threads,
                         void (Worker::*run)(std::int64_t)) {
    const auto threads =
        static_cast<int>(std::min({most_threads, std::int64_t{tasks.threads}, count}));
    // A streaming task prefetches for the next, so a thread had better run both.
    const std::int64_t turn = blocking_.has_few_rows ? count / threads / turns_of_streaming + 1 : 1;
    std::atomic<std::int64_t> next = 0;
    const auto work = [&](std::int64_t /*begin*/, std::int64_t /*end*/) {
      Worker worker(*this, tasks, machine_code, words, shared);
      for (std::int64_t first = next.fetch_add(turn); first < count; first = next.fetch_add(turn)) {
        for (std::int64_t task = first; task < std::min(first + turn, count); ++task)
          (worker.*run)(task);
      }
    };
    threads == 1 ? work(0, count) : run_in_parallel(threads, threads, std::cref(work));
  };
  if (chunks == 0) return share(tasks.tile_count(), tasks.threads, &Worker::run_tile);
  share(chunks, tasks.threads, &Worker::run_chunk);
  share(tasks.tile_count(), shared_bytes / merged_bytes_for_thread + 1, &Worker::merge_chunks);
}

}  // namespace fusewise::host
