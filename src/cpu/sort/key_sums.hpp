#pragma once

// The sums by key of one row. One pass counts the keys, and a second moves the values, but not the
// keys, so that those of each key lie together for their pairwise sum. Integers may be added in any
// order, so they take only the first pass.

#include <bit>
#include <cstring>

#include "cpu/sort/sort_job.hpp"
#include "cpu/sort/vectorized.hpp"

namespace fusewise::host {

template <class T, std::size_t lanes>
using Vector [[gnu::vector_size(lanes * sizeof(T))]] = T;

/// The pairwise sum of a vector that has two lanes for each of `pair`.
template <class T, std::size_t... pair>
T sum_lanes(const Vector<T, 2 * sizeof...(pair)>& own, std::index_sequence<pair...> /*pairs*/) {
  if constexpr (sizeof...(pair) == 1) {
    return own[0] + own[1];
  } else {
    return sum_lanes<T>(__builtin_shufflevector(own, own, 2 * pair...) +
                            __builtin_shufflevector(own, own, 2 * pair + 1 ...),
                        std::make_index_sequence<sizeof...(pair) / 2>());
  }
}

/// In the order of a reduce. It may read a cache line past the end.
template <class T>
T pairwise_sum(const T* values, std::uint32_t count) {
  using Lane = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
  constexpr std::uint32_t leaf = line_bytes / sizeof(T);
  // Most sums are short, and a branch on their length would be a guess.
  const auto sum_leaf = [](const T* start, std::uint32_t length) {
    Vector<T, leaf> own;
    std::memcpy(&own, start, line_bytes);
    Vector<Lane, leaf> lanes;
    for (std::uint32_t i = 0; i < leaf; ++i) lanes[i] = static_cast<Lane>(i);
    return sum_lanes<T>(lanes < static_cast<Lane>(length) ? own : -Vector<T, leaf>(),
                        std::make_index_sequence<leaf / 2>());
  };

  // Each finished subtree waits on a stack for its sibling.
  std::array<T, 32> stack;
  std::size_t depth = 0;
  for (std::uint32_t leaves = 1; count > leaf; ++leaves, values += leaf, count -= leaf) {
    T total = sum_leaf(values, leaf);
    for (int carries = std::countr_zero(leaves); carries > 0; --carries)
      total = stack[--depth] + total;
    stack[depth++] = total;
  }
  T total = sum_leaf(values, count);
  while (depth > 0) total = stack[--depth] + total;
  return total;
}

template <class T>
class KeySums {
 public:
  /// So many threads will share each row.
  KeySums(kernel::SortLoop parts, std::int64_t threads, BumpAllocator& memory)
      : threads_(threads),
        length_(parts.length()),
        keys_(parts.sort.count),
        pitch_(round_up(keys_ + 1, line_bytes)),
        tallies_(memory.take<Tally>(threads * pitch_)),
        moved_(memory.take<T>(is_ordered ? length_ + line_bytes : 0)) {}

  void run(const SortJob& job, std::int64_t row) const {
    for_each_chunk(job, row, /*clears=*/true, [](Tally* tallies, Chunk pairs, std::int64_t count) {
      for (std::int64_t i = 0; i < count; ++i) {
        if constexpr (is_ordered) {
          ++tallies[pairs.keys[i]];
        } else {
          tallies[pairs.keys[i]] += pairs.values[i];
        }
      }
    });
    if constexpr (is_ordered) move_values(job, row);
    in_shares(job, keys_, [&](auto& runner, std::int64_t, Chunk results, RowBlock block) {
      vectorized([&] { find_sums(block.first_column, block.columns, results); });
      block.first_row = row;
      runner.write(block, results);
    });
  }

 private:
  static constexpr bool is_ordered = std::is_floating_point_v<T>;
  /// For each thread and key: the sum of its values, or their number and then where the next goes.
  using Tally = std::conditional_t<is_ordered, std::uint32_t, T>;
  using Chunk = Pairs<std::uint32_t, T>;

  Tally* tallies_of(std::int64_t thread) const { return tallies_ + thread * pitch_; }

  /// Calls `visit(runner, thread, buffer, block)` for chunks of each thread's share of some
  /// columns.
  template <class Visit>
  void in_shares(const SortJob& job, std::int64_t columns, const Visit& visit) const {
    share_among(threads_, threads_, [&](std::int64_t thread, std::int64_t /*end*/) {
      SortKernels::Runner runner = job.runner();
      const Chunk buffer = BumpAllocator::in_thread_buffer(
          [](BumpAllocator& memory) { return memory.take_pairs<std::uint32_t, T>(chunk_length); });
      const std::int64_t end = columns * (thread + 1) / threads_;
      for (std::int64_t i = columns * thread / threads_; i < end; i += chunk_length)
        visit(runner, thread, buffer, RowBlock{0, 1, i, std::min(chunk_length, end - i)});
    });
  }

  /// Calls `visit(tallies, pairs, count)` for the row's chunks, in order within each share.
  template <class Visit>
  void for_each_chunk(const SortJob& job, std::int64_t row, bool clears, const Visit& visit) const {
    if (clears) std::fill_n(tallies_, threads_ * pitch_, 0);
    in_shares(job, length_, [&](auto& runner, std::int64_t thread, Chunk pairs, RowBlock block) {
      block.first_row = row;
      runner.read(block, pairs);
      visit(tallies_of(thread), pairs, block.columns);
    });
  }

  /// Afterwards the last thread's tallies say where the values of each key end.
  void move_values(const SortJob& job, std::int64_t row) const {
    std::uint32_t place = 0;
    for (std::int64_t key = 0; key <= keys_; ++key) {
      for (std::int64_t thread = 0; thread < threads_; ++thread)
        place += std::exchange(tallies_of(thread)[key], place);
    }
    const auto move = [moved = moved_](Tally* next, Chunk pairs, std::int64_t count) {
      constexpr std::uint32_t ahead = line_bytes / sizeof(T);
      for (std::int64_t i = 0; i < count; ++i) {
        T* const target = moved + next[pairs.keys[i]]++;
        // No processor follows so many streams by itself.
        __builtin_prefetch(target + ahead, 1);
        *target = pairs.values[i];
      }
    };
    for_each_chunk(job, row, /*clears=*/false, move);
  }

  void find_sums(std::int64_t first_key, std::int64_t count, Chunk results) const {
    if constexpr (is_ordered) {
      const Tally* const ends = tallies_of(threads_ - 1) + first_key;
      Tally start = first_key == 0 ? 0 : ends[-1];
      for (std::int64_t i = 0; i < count; start = ends[i++]) {
        results.keys[i] = ends[i] - start;
        results.values[i] = pairwise_sum(moved_ + start, ends[i] - start);
      }
    } else {
      std::fill_n(results.keys, count, 1);
      std::fill_n(results.values, count, 0);
      for (std::int64_t thread = 0; thread < threads_; ++thread) {
        const Tally* const own = tallies_of(thread) + first_key;
        for (std::int64_t i = 0; i < count; ++i) results.values[i] += own[i];
      }
    }
  }

  static constexpr std::int64_t chunk_length = SortJob::chunk_length / 2;

  std::int64_t threads_;
  std::int64_t length_;
  std::int64_t keys_;
  std::int64_t pitch_;
  Tally* tallies_;
  T* moved_;
};

}  // namespace fusewise::host
