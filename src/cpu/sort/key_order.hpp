#pragma once

#include <bit>
#include <limits>

#include "kernel/sort.hpp"

namespace fusewise::host {

/// The keys that a sort's ties leave distinct, between a lowest and a highest.
template <class Key>
struct KeyRange {
  Key lowest = std::numeric_limits<Key>::max();
  Key highest = 0;

  void include(KeyRange other) {
    lowest = std::min(lowest, other.lowest);
    highest = std::max(highest, other.highest);
  }
  int bits() const { return std::bit_width<Key>(highest - lowest); }
};

/// A sort's ties, in a form that loops can be vectorised with.
template <class Key>
class KeyOrder {
 public:
  explicit KeyOrder(const kernel::Sort& sort) {
    for (std::size_t i = 0; sort.ties && i < firsts_.size(); ++i) {
      firsts_[i] = static_cast<Key>((*sort.ties)[i].first);
      counts_[i] = static_cast<Key>((*sort.ties)[i].count);
    }
  }

  /// The lowest key that counts as equal to `key`.
  Key first_tie(Key key) const {
    key = key - firsts_[0] < counts_[0] ? firsts_[0] : key;
    return key - firsts_[1] < counts_[1] ? firsts_[1] : key;
  }
  Key last_tie(Key key) const {
    key = key - firsts_[0] < counts_[0] ? firsts_[0] + (counts_[0] - 1) : key;
    return key - firsts_[1] < counts_[1] ? firsts_[1] + (counts_[1] - 1) : key;
  }

  KeyRange<Key> range_of(const Key* keys, std::int64_t count) const {
    KeyRange<Key> range;
    for (std::int64_t i = 0; i < count; ++i) range.include({keys[i], keys[i]});
    return {first_tie(range.lowest), first_tie(range.highest)};
  }

  /// Given keys that are sorted as plain integers, puts those that tie in their `original` order.
  void restore_ties(std::span<Key> sorted, std::span<const Key> original) const {
    for (std::size_t i = 0; i < firsts_.size() && counts_[i] != 0; ++i) {
      const auto begin = std::ranges::lower_bound(sorted, firsts_[i]);
      const auto end = std::upper_bound(begin, sorted.end(), last_tie(firsts_[i]));
      if (begin == end || *begin == end[-1]) continue;
      std::ranges::copy_if(original, begin, [&](Key key) { return key - firsts_[i] < counts_[i]; });
    }
  }

 private:
  std::array<Key, 2> firsts_ = {};
  std::array<Key, 2> counts_ = {};
};

}  // namespace fusewise::host
