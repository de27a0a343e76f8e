#pragma once

#include "cpu/sort/cached_sort.hpp"

namespace fusewise::host {

/// Finds the first few results of a row's sort, from its keys in the order of their positions. It
/// collects those that are within a bound. Whenever they fill its buffer, it sorts them, keeps the
/// best, and tightens the bound.
template <class Key>
class Selection {
 public:
  using Buffer = Pairs<Key, std::uint32_t>;

  static std::int64_t capacity_for(std::int64_t count) {
    return std::max<std::int64_t>(4 * count, 256) + run_length;
  }

  /// Both buffers need `capacity_for` the sort's count. Selections may share all but `candidates`.
  Selection(const kernel::Sort& sort, const CachedSort<Key, std::uint32_t>& sorter,
            Buffer candidates, Buffer spare)
      : order_(sort), count_(sort.count), sorter_(sorter), candidates_(candidates), spare_(spare) {}

  void offer(const Key* keys, std::int64_t length, std::int64_t first_position) {
    const std::int64_t limit = capacity_for(count_) - run_length;
    if (size_ == 0) vectorized([&] { estimate_bound(keys, length); });
    for (std::int64_t done = 0; done < length && !is_final_;) {
      done = vectorized([&] { return collect(keys, done, length, first_position, limit); });
      if (size_ >= limit) tighten();
    }
  }

  /// The best pairs so far, in order. It must have been offered enough keys.
  Buffer finish() {
    sorter_.sort({0, 1, 0, size_}, candidates_, spare_, count_);
    return spare_;
  }

 private:
  /// Keys are tested in runs, most of which hold no candidate.
  static constexpr std::int64_t run_length = 64;

  /// Of the least keys of some groups, the `count`th is as high as any result can be.
  void estimate_bound(const Key* keys, std::int64_t length) {
    if (2 * count_ > few_words || length < few_words) return;
    std::array<Key, few_words> least;
    std::copy_n(keys, few_words, least.begin());
    for (std::int64_t first = few_words; first + few_words <= length; first += few_words) {
#pragma GCC unroll 1
      for (int i = 0; i < few_words; ++i) least[i] = std::min(least[i], keys[first + i]);
    }
    const std::array ranks = count_lower(least, few_words);
    const auto count = static_cast<Key>(count_);
    Key bound = 0;
    for (int i = 0; i < few_words; ++i) bound = std::max(bound, least[i] & -Key{ranks[i] < count});
    bound_ = order_.last_tie(bound);
  }

  /// Goes on from `first` until there are `limit` candidates, and returns how far it came.
  std::int64_t collect(const Key* keys, std::int64_t first, std::int64_t length,
                       std::int64_t first_position, std::int64_t limit) {
    const Key bound = bound_;
    const Buffer candidates = candidates_;
    std::int64_t size = size_;
    for (; first < length && size < limit; first += run_length) {
      const std::int64_t count = std::min(run_length, length - first);
      std::uint64_t within = 0;
      for (std::uint64_t i = 0; std::cmp_less(i, count); ++i)
        within |= std::uint64_t{keys[first + i] <= bound} << i;
      for (; within != 0; within &= within - 1, ++size) {
        const std::int64_t i = first + std::countr_zero(within);
        candidates.keys[size] = keys[i];
        candidates.values[size] = static_cast<std::uint32_t>(first_position + i);
      }
    }
    size_ = size;
    return first;
  }

  /// A later key has to be lower than the last of the best, since it loses a tie.
  void tighten() {
    finish().copy_to(candidates_, count_);
    size_ = count_;
    const Key last = order_.first_tie(candidates_.keys[count_ - 1]);
    is_final_ = last == 0;
    bound_ = last - 1;
  }

  KeyOrder<Key> order_;
  std::int64_t count_;
  const CachedSort<Key, std::uint32_t>& sorter_;
  Buffer candidates_;
  Buffer spare_;
  std::int64_t size_ = 0;
  Key bound_ = std::numeric_limits<Key>::max();
  /// Whether no key can be lower than the best.
  bool is_final_ = false;
};

}  // namespace fusewise::host
