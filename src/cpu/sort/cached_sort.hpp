#pragma once

// The stable sort of rows that fit in a core's cache.
//
// Highway's vqsort is quick, but takes only plain integers and is not stable. So it is given a word
// for each key, which holds the key's row, the leading bits of the key, and its position. Keys
// whose leading bits agree are few, and are then sorted again by the rest.

#include <hwy/contrib/sort/vqsort.h>

#include "cpu/sort/key_order.hpp"
#include "cpu/sort/sort_kernels.hpp"
#include "cpu/sort/vectorized.hpp"

namespace fusewise::host {

template <class Word>
[[gnu::noinline]] void vqsort(Word* words, std::int64_t count) {
  thread_local const hwy::Sorter sorter;
  sorter(words, static_cast<std::size_t>(count), hwy::SortAscending());
}

/// So few words are quicker to compare in all pairs than to give to `vqsort`.
inline constexpr int few_words = 32;

/// For each of `words`, how many of the first `count` are lower.
template <class Word>
std::array<Word, few_words> count_lower(const std::array<Word, few_words>& words,
                                        std::int64_t count) {
  std::array<Word, few_words> ranks = {};
  for (std::int64_t other = 0; other < count; ++other) {
#pragma GCC unroll 1
    for (int i = 0; i < few_words; ++i) ranks[i] += words[other] < words[i] ? 1 : 0;
  }
  return ranks;
}

template <class Word>
void sort_distinct(Word* words, std::int64_t count) {
  if (count > few_words) return vqsort(words, count);
  std::array<Word, few_words> few = {};
  std::copy_n(words, count, few.begin());
  const std::array ranks = count_lower(few, count);
  for (std::int64_t i = 0; i < count; ++i) words[ranks[i]] = few[i];
}

template <class Key, class Value>
class CachedSort {
 public:
  using Buffer = Pairs<Key, Value>;

  /// Short rows are sorted together, up to so many keys at a time.
  static constexpr std::int64_t max_group = 2048;
  static std::int64_t words_for(std::int64_t length) { return std::max(length, max_group); }

  /// It needs `words_for` the longest row.
  CachedSort(const kernel::Sort& sort, std::uint64_t* words) : order_(sort), words_(words) {}

  /// Stores the first `kept` pairs of each row. Without `from.values`, keys carry their positions.
  void sort(const RowBlock& block, Buffer from, Buffer to, std::int64_t kept) const {
    const std::int64_t length = block.columns;
    constexpr std::int64_t min_length_alone = 256;
    const bool is_plain = to.values == nullptr && length >= min_length_alone;
    const std::int64_t group = is_plain ? 1 : std::max<std::int64_t>(max_group / length, 1);
    for (std::int64_t row = 0; row < block.rows; row += group) {
      const Rows rows{from.from(row * block.pitch),
                      to.from(row * block.pitch),
                      std::min(group, block.rows - row),
                      length,
                      block.pitch,
                      kept};
      is_plain ? sort_keys(rows) : vectorized([&] { sort_pairs(rows); });
    }
  }

 private:
  struct Rows {
    Buffer from;
    Buffer to;
    std::int64_t count;
    std::int64_t length;
    std::int64_t pitch;
    std::int64_t kept;
  };

  /// The fields of a word. Those of the key are counted from the lowest key.
  struct Packing {
    Key lowest;
    int position_bits;
    int key_bits;
    int dropped_bits;
  };

  void sort_keys(const Rows& row) const {
    const auto length = static_cast<std::size_t>(row.length);
    row.from.copy_to(row.to, row.length);
    vqsort(row.to.keys, row.length);
    order_.restore_ties({row.to.keys, length}, {row.from.keys, length});
  }

  void sort_pairs(const Rows& rows) const {
    KeyRange<Key> range;
    const bool is_dense = rows.pitch == rows.length;
    for (std::int64_t row = 0; row < (is_dense ? 1 : rows.count); ++row) {
      range.include(order_.range_of(rows.from.keys + row * rows.pitch,
                                    rows.length * (is_dense ? rows.count : 1)));
    }
    const int position_bits = std::bit_width<std::uint64_t>(rows.length - 1);
    const int place_bits = position_bits + std::bit_width<std::uint64_t>(rows.count - 1);
    const auto packing_for = [&](int word_bits) {
      const int key_bits = std::min(range.bits(), word_bits - std::max(place_bits, 1));
      return Packing{range.lowest, position_bits, key_bits, range.bits() - key_bits};
    };
    // Narrow words sort twice as fast, and serve if few keys of a row will agree in what is kept.
    constexpr int min_spare_bits = 10;
    const Packing narrow = packing_for(32);
    if (narrow.dropped_bits == 0 || (narrow.key_bits >= position_bits + min_spare_bits &&
                                     narrow.dropped_bits + position_bits <= 32)) {
      sort_packed(rows, narrow, reinterpret_cast<std::uint32_t*>(words_));
    } else {
      sort_packed(rows, packing_for(64), words_);
    }
  }

  template <class Word>
  void sort_packed(const Rows& rows, Packing packing, Word* __restrict words) const {
    const auto [from, to, count, length, pitch, kept] = rows;
    const auto [lowest, position_bits, key_bits, dropped_bits] = packing;
    const KeyOrder<Key> order = order_;
    for (std::int64_t row = 0; row < count; ++row) {
      const Key* const keys = from.keys + row * pitch;
      const Word row_field = static_cast<Word>(row) << key_bits;
      for (std::int64_t i = 0; i < length; ++i) {
        const auto leading = static_cast<Word>((order.first_tie(keys[i]) - lowest) >> dropped_bits);
        words[row * length + i] = (row_field | leading) << position_bits | static_cast<Word>(i);
      }
    }
    sort_distinct(words, count * length);
    if (dropped_bits > 0) sort_by_dropped_bits(rows, packing, words);

    const Word position_mask = (Word{1} << position_bits) - 1;
    for (std::int64_t row = 0; row < count; ++row) {
      const Word* const sorted = words + row * length;
      const Buffer source = from.from(row * pitch), target = to.from(row * pitch);
      for (std::int64_t i = 0; i < kept; ++i) {
        const Word position = sorted[i] & position_mask;
        target.keys[i] = source.keys[position];
        if (target.values != nullptr)
          target.values[i] = source.values != nullptr ? source.values[position] : position;
      }
    }
  }

  /// Afterwards only the positions in the words mean anything.
  template <class Word>
  void sort_by_dropped_bits(const Rows& rows, Packing packing, Word* words) const {
    const Word position_mask = (Word{1} << packing.position_bits) - 1;
    const Key dropped_mask = (Key{1} << packing.dropped_bits) - 1;
    const auto agree = [=](Word a, Word b) { return (a ^ b) <= position_mask; };
    Word* const end = words + rows.count * rows.length;
    for (Word* run = words; (run = std::adjacent_find(run, end, agree)) != end;) {
      Word* const run_end = std::find_if(run, end, [&](Word word) { return !agree(*run, word); });
      const Key* const keys = rows.from.keys + (run - words) / rows.length * rows.pitch;
      for (Word& word : std::span(run, run_end)) {
        const Word position = word & position_mask;
        const Key dropped = (order_.first_tie(keys[position]) - packing.lowest) & dropped_mask;
        word = static_cast<Word>(dropped) << packing.position_bits | position;
      }
      if (!std::is_sorted(run, run_end)) sort_distinct(run, run_end - run);
      run = run_end;
    }
  }

  KeyOrder<Key> order_;
  std::uint64_t* words_;
};

}  // namespace fusewise::host
