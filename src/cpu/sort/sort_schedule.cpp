#include "cpu/sort/sort_schedule.hpp"

#include <fmt/core.h>

#include "cpu/sort/bucket_sort.hpp"
#include "cpu/sort/key_sums.hpp"
#include "cpu/sort/selection.hpp"

namespace fusewise::host {
namespace {

using kernel::Sort;
using kernel::SortLoop;

enum class Method : std::uint8_t { cached, selection, buckets, sums };

/// How the rows are shared among threads.
struct SortBlocking {
  explicit SortBlocking(SortLoop parts);

  std::int64_t block_count() const { return rows / batch * ceil_divide(batch, block_rows); }
  RowBlock block(std::int64_t number) const {
    const std::int64_t in_batch = ceil_divide(batch, block_rows);
    const std::int64_t first = number % in_batch * block_rows;
    return {number / in_batch * batch + first, std::min(block_rows, batch - first), 0, columns,
            pitch};
  }

  std::int64_t rows;
  /// The extent of the last batch axis.
  std::int64_t batch;
  int threads;
  Method method = Method::cached;
  /// What a buffer holds at a time.
  std::int64_t block_rows;
  std::int64_t columns;
  std::int64_t pitch;
  /// For sums, the threads that share a row. That is either one or all.
  int team = 1;
};

SortBlocking::SortBlocking(SortLoop parts)
    : rows(parts.rows()), batch(parts.loop.extents[parts.batch_axis()]), columns(parts.length()) {
  constexpr std::int64_t min_ratio_to_select = 8, max_selected = 1 << 13, min_shared = 1 << 15;
  constexpr std::int64_t rows_across = 16, cost_of_sorting = 4;
  const Sort& sort = parts.sort;
  const bool selects = sort.count <= std::min(columns / min_ratio_to_select, max_selected) &&
                       sort.values != Sort::Values::computed;
  // Two threads must not write the halves of one byte.
  const bool stores_nibbles = std::ranges::any_of(parts.epilogue(), [](const auto& operand) {
    return operand.is_written() && operand.bits == 4;
  });
  threads = stores_nibbles ? 1 : choose_threads(parts.loop, selects ? 0 : cost_of_sorting);
  if (sort.summed) {
    method = Method::sums;
    block_rows = 1;
    pitch = columns;
    // Each thread of a team has a tally for every key.
    constexpr std::int64_t max_tallies_per_value = 4;
    const auto most =
        std::clamp<std::int64_t>(max_tallies_per_value * columns / sort.count, 1, threads);
    if (most > rows) team = static_cast<int>(most);
    threads = team > 1 ? team : static_cast<int>(std::min<std::int64_t>(threads, rows));
    return;
  }
  if (selects) {
    method = Method::selection;
    columns = std::min(columns, SortJob::chunk_length);
  } else if (columns > SortJob::max_cached_length || (columns >= min_shared && rows < threads)) {
    method = Method::buckets;
  }

  const bool is_across = parts.lies_across(parts.prologue()) || parts.lies_across(parts.epilogue());
  block_rows = std::max(SortJob::chunk_length / columns, is_across ? rows_across : 1);
  block_rows = std::min({block_rows, SortJob::max_cached_length / columns, batch, rows / threads});
  block_rows = method == Method::buckets ? 1 : std::max<std::int64_t>(block_rows, 1);
  // An odd number of cache lines, so that the rows fall in different sets.
  constexpr std::int64_t line = line_bytes / 4;
  pitch = is_across && columns >= 4 * line ? round_up(columns, line) | line : columns;
}

template <class Key, class Value>
void sort_in_cache(const SortJob& job, const SortBlocking& blocking) {
  using Sorter = CachedSort<Key, Value>;
  share_among(job.threads, blocking.block_count(), [&](std::int64_t begin, std::int64_t end) {
    SortKernels::Runner runner = job.runner();
    const auto [sorter, keys, sorted] = BumpAllocator::in_thread_buffer([&](BumpAllocator& memory) {
      const std::int64_t size = blocking.block_rows * blocking.pitch;
      return std::tuple{
          Sorter(job.parts.sort, memory.take<std::uint64_t>(Sorter::words_for(blocking.columns))),
          memory.take_pairs<Key, Value>(size, job.computes_values()),
          memory.take_pairs<Key, Value>(size, job.has_values())};
    });
    for (std::int64_t number = begin; number < end; ++number) {
      RowBlock block = blocking.block(number);
      runner.read(block, keys);
      sorter.sort(block, keys, sorted, job.parts.sort.count);
      block.columns = job.parts.sort.count;
      runner.write(block, sorted);
    }
  });
}

template <class Key, class Value>
void sort_in_buckets(const SortJob& job) {
  BumpAllocator workspace(job.words.back());
  std::array<Pairs<Key, Value>, 2> copies;
  for (Pairs<Key, Value>& copy : copies)
    copy = workspace.take_pairs<Key, Value>(job.parts.length(), job.has_values());
  for (std::int64_t row = 0; row < job.parts.rows(); ++row)
    BucketSort<Key, Value>(job, row, copies).run();
}

/// Selects from blocks of rows on one thread.
template <class Key>
class Selector {
 public:
  using Buffer = Selection<Key>::Buffer;
  using Sorter = CachedSort<Key, std::uint32_t>;

  Selector(const SortJob& job, const SortBlocking& blocking, BumpAllocator& memory)
      : sort_(job.parts.sort),
        capacity_(Selection<Key>::capacity_for(sort_.count)),
        sorter_(sort_, memory.take<std::uint64_t>(Sorter::words_for(capacity_))),
        chunk_(memory.take_pairs<Key, std::uint32_t>(blocking.block_rows * blocking.pitch, false)),
        candidates_(memory.take_pairs<Key, std::uint32_t>(blocking.block_rows * capacity_)),
        spare_(memory.take_pairs<Key, std::uint32_t>(capacity_)),
        results_(memory.take_pairs<Key, std::uint32_t>(blocking.block_rows * sort_.count)) {}

  /// The best of each row, from the block's first column up to `end`.
  Buffer select(SortKernels::Runner& runner, RowBlock block, std::int64_t end) {
    selections_.clear();
    for (std::int64_t row = 0; row < block.rows; ++row)
      selections_.emplace_back(sort_, sorter_, candidates_.from(row * capacity_), spare_);
    for (; block.first_column < end; block.first_column += block.columns) {
      block.columns = std::min(block.columns, end - block.first_column);
      runner.read(block, chunk_);
      for (std::int64_t row = 0; row < block.rows; ++row)
        selections_[row].offer(chunk_.keys + row * block.pitch, block.columns, block.first_column);
    }
    for (std::int64_t row = 0; row < block.rows; ++row)
      selections_[row].finish().copy_to(results_.from(row * sort_.count), sort_.count);
    return results_;
  }

 private:
  const Sort& sort_;
  std::int64_t capacity_;
  Sorter sorter_;
  Buffer chunk_;
  Buffer candidates_;
  Buffer spare_;
  Buffer results_;
  std::vector<Selection<Key>> selections_;
};

/// Each thread selects from one part of a row, and the caller from their results.
template <class Key>
void select_in_parts(const SortJob& job, const SortBlocking& blocking, std::int64_t row,
                     std::int64_t parts) {
  const std::int64_t count = job.parts.sort.count, length = job.parts.length();
  const std::int64_t size = parts * count;
  std::vector<Key> keys(2 * size);
  std::vector<std::uint32_t> positions(2 * size);
  const Pairs<Key, std::uint32_t> best{keys.data(), positions.data()};
  share_among(parts, parts, [&](std::int64_t part, std::int64_t /*end*/) {
    SortKernels::Runner runner = job.runner();
    Selector<Key> selector = BumpAllocator::in_thread_buffer(
        [&](BumpAllocator& memory) { return Selector<Key>(job, blocking, memory); });
    selector
        .select(runner, {row, 1, length * part / parts, blocking.columns},
                length * (part + 1) / parts)
        .copy_to(best.from(part * count), count);
  });
  using Sorter = CachedSort<Key, std::uint32_t>;
  std::vector<std::uint64_t> words(Sorter::words_for(size));
  Sorter(job.parts.sort, words.data()).sort({0, 1, 0, size}, best, best.from(size), count);
  job.runner().write({row, 1, 0, count}, best.from(size));
}

template <class Key>
void select(const SortJob& job, const SortBlocking& blocking) {
  constexpr std::int64_t min_part_length = 1 << 17;
  const std::int64_t parts =
      std::min<std::int64_t>(job.threads, job.parts.length() / min_part_length);
  if (blocking.rows < parts) {
    for (std::int64_t row = 0; row < blocking.rows; ++row)
      select_in_parts<Key>(job, blocking, row, parts);
    return;
  }
  share_among(job.threads, blocking.block_count(), [&](std::int64_t begin, std::int64_t end) {
    SortKernels::Runner runner = job.runner();
    Selector<Key> selector = BumpAllocator::in_thread_buffer(
        [&](BumpAllocator& memory) { return Selector<Key>(job, blocking, memory); });
    for (std::int64_t number = begin; number < end; ++number) {
      const RowBlock block = blocking.block(number);
      runner.write({block.first_row, block.rows, 0, job.parts.sort.count},
                   selector.select(runner, block, job.parts.length()));
    }
  });
}

/// Calls `visit(T())` with the type that a sort sums in.
template <class Visit>
auto with_summed_type(const Sort& sort, const Visit& visit) {
  if (sort.summed == float32) return visit(float{});
  if (sort.summed == float64) return visit(double{});
  return sort.summed == uint32 ? visit(std::uint32_t{}) : visit(std::uint64_t{});
}

/// Each team has a part of the workspace.
template <class T>
std::int64_t bytes_of_team(SortLoop parts, const SortBlocking& blocking) {
  BumpAllocator measuring(0);
  const KeySums<T> sums(parts, blocking.team, measuring);
  return static_cast<std::int64_t>(measuring.address());
}

template <class T>
void sum_by_key(const SortJob& job, const SortBlocking& blocking) {
  const std::int64_t teams = blocking.threads / blocking.team;
  share_among(teams, teams, [&](std::int64_t team, std::int64_t /*end*/) {
    BumpAllocator workspace(job.words.back() + team * bytes_of_team<T>(job.parts, blocking));
    const KeySums<T> sums(job.parts, blocking.team, workspace);
    const std::int64_t end = blocking.rows * (team + 1) / teams;
    for (std::int64_t row = blocking.rows * team / teams; row < end; ++row) sums.run(job, row);
  });
}

class SortSchedule final : public kernel::Schedule {
 public:
  SortSchedule(kernel::Loop planned, const Sort& sort)
      : Schedule(std::move(planned)),
        sort_(sort),
        blocking_(parts()),
        kernels_(parts(), blocking_.block_rows) {}

  void add_class(Key& key) const override { kernels_.add_class(key); }

  std::string describe() const override {
    constexpr std::array<std::string_view, 4> methods{"sort in cache", "selection", "bucket sort",
                                                      "sums by key"};
    return fmt::format("{} in blocks of {} row{} on {} thread{};{}",
                       methods[static_cast<std::size_t>(blocking_.method)], blocking_.block_rows,
                       blocking_.block_rows == 1 ? "" : "s", blocking_.threads,
                       blocking_.threads == 1 ? "" : "s", kernels_.describe());
  }

  std::string print(std::span<const ir::Program> programs,
                    std::size_t scalar_words) const override {
    return kernels_.print(programs, scalar_words);
  }

  std::int64_t workspace_bytes() const override {
    if (blocking_.method == Method::sums) {
      return blocking_.threads / blocking_.team * with_summed_type(sort_, [&]<class T>(T) {
               return bytes_of_team<T>(parts(), blocking_);
             });
    }
    if (blocking_.method != Method::buckets) return 0;
    const int value_bits = sort_.values == Sort::Values::none ? 0 : sort_.value_bits;
    return 2 * round_up(parts().length(), line_bytes) * (sort_.key_port_bits() + value_bits) / 8;
  }

  void launch(const kernel::Code& code, std::span<const std::uint64_t> words,
              Stream /*stream*/) const override {
    const SortJob job{parts(), kernels_, static_cast<const MachineCode&>(code), words,
                      blocking_.threads};
    sort_.key_port_bits() == 32 ? run<std::uint32_t>(job) : run<std::uint64_t>(job);
  }

 private:
  SortLoop parts() const { return {loop(), sort_}; }

  template <class Key>
  void run(const SortJob& job) const {
    const bool is_narrow = sort_.value_bits == 32;
    switch (blocking_.method) {
      case Method::cached:
        return is_narrow ? sort_in_cache<Key, std::uint32_t>(job, blocking_)
                         : sort_in_cache<Key, std::uint64_t>(job, blocking_);
      case Method::selection:
        return select<Key>(job, blocking_);
      case Method::sums:
        return with_summed_type(sort_, [&]<class T>(T) { sum_by_key<T>(job, blocking_); });
      case Method::buckets:
        return is_narrow ? sort_in_buckets<Key, std::uint32_t>(job)
                         : sort_in_buckets<Key, std::uint64_t>(job);
    }
  }

  Sort sort_;
  SortBlocking blocking_;
  SortKernels kernels_;
};

}  // namespace

std::unique_ptr<kernel::Schedule> schedule_sort(kernel::Loop loop, const Sort& sort) {
  return std::make_unique<SortSchedule>(std::move(loop), sort);
}

}  // namespace fusewise::host
