#pragma once

// The sort of one long row, on all threads. A stable pass of a radix sort moves the keys into
// buckets that fit in a core's cache, and each thread then sorts some buckets and runs their
// epilogue. A bucket that turns out too large is split in the same way.

#include <atomic>
#include <numeric>

#include "cpu/sort/cached_sort.hpp"
#include "cpu/sort/sort_job.hpp"

namespace fusewise::host {

template <class Key, class Value>
class BucketSort {
 public:
  using Buffer = Pairs<Key, Value>;

  /// Each copy holds a row. The second is touched only by buckets that are split again.
  BucketSort(const SortJob& job, std::int64_t row, std::array<Buffer, 2> copies)
      : job_(job), order_(job.parts.sort), row_(row), copies_(copies) {}

  void run() const { split({0, job_.parts.length(), 0}); }

 private:
  static constexpr std::int64_t chunk_length = SortJob::chunk_length;

  /// Some of the row's keys, which are known to end up in these positions.
  struct Bucket {
    std::int64_t begin;
    std::int64_t end;
    /// How often they have been moved. If never, they are still to be computed.
    int depth;
    bool is_sorted = false;

    std::int64_t size() const { return end - begin; }
  };

  /// The leading bits of keys, counted from the lowest.
  struct Bins {
    Key lowest;
    int shift;
    std::size_t count;
  };

  /// For each thread, the keys of its share in each bin. Then the same for buckets, and then where
  /// the next of those goes.
  using Counts = std::vector<std::vector<std::uint32_t>>;

  Buffer pairs_of(const Bucket& bucket) const {
    return copies_[(bucket.depth + 1) % 2].from(bucket.begin);
  }

  int threads_for(const Bucket& bucket) const {
    return static_cast<int>(std::min<std::int64_t>(job_.threads, ceil_divide(bucket.size(), 8192)));
  }

  /// Calls `visit(thread, pairs, count)` for chunks of each thread's share of a bucket, in order.
  template <class Visit>
  void for_each_chunk(const Bucket& bucket, bool needs_positions, const Visit& visit) const {
    const int threads = threads_for(bucket);
    share_among(threads, threads, [&](std::int64_t thread, std::int64_t /*end*/) {
      SortKernels::Runner runner = job_.runner();
      const Buffer chunk = BumpAllocator::in_thread_buffer([&](BumpAllocator& memory) {
        return memory.take_pairs<Key, Value>(chunk_length, job_.has_values());
      });
      const std::int64_t end = bucket.size() * (thread + 1) / threads;
      for (std::int64_t i = bucket.size() * thread / threads; i < end; i += chunk_length) {
        const std::int64_t count = std::min(chunk_length, end - i);
        bucket.depth == 0 ? runner.read({row_, 1, i, count}, chunk) : poll_interrupts();
        vectorized([&] {
          if (bucket.depth == 0 && needs_positions)
            std::iota(chunk.values, chunk.values + count, i);
          visit(thread, bucket.depth == 0 ? chunk : pairs_of(bucket).from(i), count);
        });
      }
    });
  }

  /// Calls `visit(thread, pairs, bins)`.
  template <class Visit>
  void for_each_binned_chunk(const Bucket& bucket, Bins bins, bool needs_positions,
                             const Visit& visit) const {
    for_each_chunk(bucket, needs_positions,
                   [&](std::int64_t thread, Buffer pairs, std::int64_t count) {
                     const KeyOrder<Key> order = order_;
                     std::array<std::uint16_t, chunk_length> own;
                     for (std::int64_t i = 0; i < count; ++i)
                       own[i] = (order.first_tie(pairs.keys[i]) - bins.lowest) >> bins.shift;
                     visit(thread, pairs, std::span(own).first(static_cast<std::size_t>(count)));
                   });
  }

  Bins choose_bins(const Bucket& bucket) const {
    std::vector<KeyRange<Key>> ranges(threads_for(bucket));
    for_each_chunk(bucket, false, [&](std::int64_t thread, Buffer pairs, std::int64_t count) {
      ranges[thread].include(order_.range_of(pairs.keys, count));
    });
    KeyRange<Key> all;
    for (const KeyRange<Key> range : ranges) all.include(range);
    const int bin_bits = std::min<int>(std::bit_width<std::uint64_t>(bucket.size() / 32), 16);
    const int shift = std::max(all.bits() - bin_bits, 0);
    return {all.lowest, shift, static_cast<std::size_t>((all.highest - all.lowest) >> shift) + 1};
  }

  void split(const Bucket& whole) const {
    const Bins bins = choose_bins(whole);
    Counts counts(threads_for(whole), std::vector<std::uint32_t>(bins.count));
    for_each_binned_chunk(whole, bins, false, [&](std::int64_t thread, Buffer, const auto own) {
      std::uint32_t* const count = counts[thread].data();
      for (const std::uint16_t bin : own) ++count[bin];
    });

    std::vector<std::uint16_t> bucket_of(bins.count);
    std::vector<Bucket> buckets = join_bins(whole, bins, counts, bucket_of);
    const Buffer target = copies_[whole.depth % 2];
    const bool has_positions = job_.has_values() && !job_.computes_values();
    for_each_binned_chunk(whole, bins, has_positions,
                          [&](std::int64_t thread, Buffer pairs, const auto own) {
                            std::uint32_t* const next = counts[thread].data();
                            const std::uint16_t* const table = bucket_of.data();
                            const Buffer to = target;
                            constexpr std::uint32_t ahead = line_bytes / sizeof(Key);
                            for (std::size_t i = 0; i < own.size(); ++i) {
                              const std::uint32_t place = next[table[own[i]]]++;
                              // No processor follows so many streams by itself.
                              __builtin_prefetch(to.keys + place + ahead, 1);
                              to.keys[place] = pairs.keys[i];
                              if (to.values == nullptr) continue;
                              __builtin_prefetch(to.values + place + ahead, 1);
                              to.values[place] = pairs.values[i];
                            }
                          });

    std::erase_if(buckets, [&](const Bucket& own) { return own.begin >= job_.parts.sort.count; });
    const auto large = std::ranges::partition(buckets, [](const Bucket& bucket) {
      return bucket.is_sorted || bucket.size() <= SortJob::max_cached_length;
    });
    finish({buckets.begin(), large.begin()}, threads_for(whole));
    for (const Bucket& bucket : large) split(bucket);
  }

  /// Joins neighbouring bins into buckets of about one size, and turns the counts into places. Bins
  /// that each hold one key stay apart, and are sorted once they are filled.
  static std::vector<Bucket> join_bins(const Bucket& whole, Bins bins, Counts& counts,
                                       std::span<std::uint16_t> bucket_of) {
    constexpr std::int64_t buckets_wanted = 512, min_size = 8192;
    const std::int64_t size =
        std::clamp(whole.size() / buckets_wanted, min_size, SortJob::max_cached_length / 2);
    std::vector<Bucket> buckets;
    for (std::size_t bin = 0; bin < bins.count; ++bin) {
      std::int64_t in_bin = 0;
      for (const auto& own : counts) in_bin += own[bin];
      if (bin == 0 || (in_bin > 0 && (bins.shift == 0 || buckets.back().size() + in_bin > size))) {
        const std::int64_t begin = bin == 0 ? whole.begin : buckets.back().end;
        buckets.push_back({begin, begin, whole.depth + 1});
      }
      bucket_of[bin] = static_cast<std::uint16_t>(buckets.size() - 1);
      buckets.back().end += in_bin;
      for (auto& own : counts) own[bucket_of[bin]] += std::exchange(own[bin], 0);
    }
    auto place = static_cast<std::uint32_t>(whole.begin);
    for (std::size_t bucket = 0; bucket < buckets.size(); ++bucket) {
      for (auto& own : counts) place += std::exchange(own[bucket], place);
    }
    if (bins.shift > 0) return buckets;

    buckets.clear();
    for (std::int64_t begin = whole.begin; begin < whole.end; begin += size)
      buckets.push_back({begin, std::min(begin + size, whole.end), whole.depth + 1, true});
    return buckets;
  }

  /// Sorts each bucket and runs its epilogue.
  void finish(std::span<const Bucket> buckets, int threads) const {
    if (buckets.empty()) return;
    const std::int64_t longest = std::ranges::max(buckets, {}, &Bucket::size).size();
    std::atomic<std::size_t> next = 0;
    share_among(threads, threads, [&](std::int64_t /*begin*/, std::int64_t /*end*/) {
      SortKernels::Runner runner = job_.runner();
      const auto [sorter, sorted] = BumpAllocator::in_thread_buffer([&](BumpAllocator& memory) {
        using Sorter = CachedSort<Key, Value>;
        const Sorter own(job_.parts.sort, memory.take<std::uint64_t>(Sorter::words_for(longest)));
        return std::pair(own, memory.take_pairs<Key, Value>(longest, job_.has_values()));
      });
      for (std::size_t i = next++; i < buckets.size(); i = next++) {
        const Bucket& bucket = buckets[i];
        const std::int64_t kept = std::min(bucket.end, job_.parts.sort.count) - bucket.begin;
        if (!bucket.is_sorted)
          sorter.sort({0, 1, 0, bucket.size()}, pairs_of(bucket), sorted, kept);
        runner.write({row_, 1, bucket.begin, kept}, bucket.is_sorted ? pairs_of(bucket) : sorted);
      }
    });
  }

  const SortJob& job_;
  KeyOrder<Key> order_;
  std::int64_t row_;
  std::array<Buffer, 2> copies_;
};

}  // namespace fusewise::host
