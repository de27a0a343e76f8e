// A sorting network over the registers of a team of threads. A network is not stable, so it sorts
// words that hold a key and, below it, the key's position.

template <int bits>
struct SortWord {
  using Bits = Unsigned<bits>;
  Bits word;

  /// No word is higher. If a real one is the same, either will do.
  static FW_INLINE SortWord padding() { return {~Bits(0) >> (compares_as_doubles ? 2 : 0)}; }
  static FW_INLINE SortWord of(Key key, u32 position) {
    return {Bits(first_tie(key)) << position_bits | (position_bits > 0 ? position : 0)};
  }
  FW_INLINE Pair pair() const {
    return {Key(word >> position_bits), Value(word & ((u64(1) << position_bits) - 1))};
  }
  FW_INLINE bool operator<(SortWord other) const {
    if constexpr (compares_as_doubles) return bit_cast<double>(word) < bit_cast<double>(other.word);
    return word < other.word;
  }
  FW_INLINE SortWord from_lane_xor(int mask) const { return {__shfl_xor_sync(~0U, word, mask)}; }
};

template <>
struct SortWord<96> {
  u32 position, low, high;

  static FW_INLINE SortWord padding() { return {~0U, ~0U, ~0U}; }
  static FW_INLINE SortWord of(Key key, u32 position) {
    const u64 first = first_tie(key);
    return {position, u32(first), u32(first >> 32)};
  }
  FW_INLINE Pair pair() const { return {Key(join_halves(low, high)), position}; }
  FW_INLINE bool operator<(SortWord other) const {
    const u64 own = join_halves(low, high), others = join_halves(other.low, other.high);
    return (own < others) | ((own == others) & (position < other.position));
  }
  FW_INLINE SortWord from_lane_xor(int mask) const {
    return {__shfl_xor_sync(~0U, position, mask), __shfl_xor_sync(~0U, low, mask),
            __shfl_xor_sync(~0U, high, mask)};
  }
};

using Word = SortWord<word_bits>;

FW_INLINE Word lesser(Word a, Word b) { return b < a ? b : a; }

/// Runs the epilogue on what a word stands for. A word has lost a carried value, and which of its
/// ties the key was, so the prologue gives those again.
FW_INLINE void write_word(const Arguments& arguments, Index row, u32 place, Word word) {
  Pair pair = word.pair();
  if (computes_values || is_tied(pair.key)) {
    const Pair original = read_pair(arguments, row, u32(pair.value));
    pair = {original.key, computes_values ? original.value : pair.value};
  }
  write_pair(arguments, row, place, pair, EpilogueIds{});
}

FW_INLINE void put_in_order(Word& a, Word& b) {
  const bool swaps = b < a;
  const Word low = swaps ? b : a;
  b = swaps ? a : b;
  a = low;
}

/// Batcher's odd-even merge of every `step`th of `count` words.
template <int count, int step>
FW_INLINE void merge_odd_even(Word* words) {
  if constexpr (2 * step < count) {
    merge_odd_even<count, 2 * step>(words);
    merge_odd_even<count, 2 * step>(words + step);
#pragma unroll
    for (int i = step; i + step < count; i += 2 * step) put_in_order(words[i], words[i + step]);
  } else {
    put_in_order(words[0], words[step]);
  }
}

template <int count>
FW_INLINE void sort_in_thread(Word* words) {
  if constexpr (count > 1) {
    sort_in_thread<count / 2>(words);
    sort_in_thread<count / 2>(words + count / 2);
    merge_odd_even<count, 1>(words);
  }
}

template <int count>
FW_INLINE void merge_bitonic(Word* words) {
  if constexpr (count > 1) {
#pragma unroll
    for (int i = 0; i < count / 2; ++i) put_in_order(words[i], words[i + count / 2]);
    merge_bitonic<count / 2>(words);
    merge_bitonic<count / 2>(words + count / 2);
  }
}

/// Compares each word with `other(i)` at the same place, or at its mirror image.
template <bool mirrors, int items, class Other>
FW_INLINE void keep_half(Word (&words)[items], bool keeps_higher, Other other) {
#pragma unroll
  for (int i = 0; i < (items + 1) / 2; ++i) {
    const int mirror = items - 1 - i;
    const Word first = other(mirrors ? mirror : i);
    if (i != mirror) {
      const Word last = other(mirrors ? i : mirror);
      words[mirror] = (last < words[mirror]) != keeps_higher ? last : words[mirror];
    }
    words[i] = (first < words[i]) != keeps_higher ? first : words[i];
  }
}

/// One step of the network with thread `threadIdx.x ^ mask`. The later one keeps the higher words.
template <bool mirrors, int items>
FW_INLINE void exchange(Word (&words)[items], int mask, bool is_later, Word* buffer) {
  if (team <= 32 || mask < 32)
    return keep_half<mirrors>(words, is_later, [&](int i) { return words[i].from_lane_xor(mask); });
  __syncthreads();
#pragma unroll
  for (int i = 0; i < items; ++i) buffer[i * threads + threadIdx.x] = words[i];
  __syncthreads();
  keep_half<mirrors>(words, is_later,
                     [&](int i) { return buffer[i * threads + (threadIdx.x ^ mask)]; });
}

/// Sorts the words of each `width` threads, so that the first has the lowest. Beyond a warp it
/// needs the whole block, and a `buffer` for all its words, which may be in use until the call.
template <int items>
FW_INLINE void sort_in_team(Word (&words)[items], int width, Word* buffer) {
  // Only short code is worth unrolling.
  constexpr int unrolled = items == 1 ? 10 : 1;
  sort_in_thread<items>(words);
#pragma unroll unrolled
  for (int level = 0; level < 10; ++level) {
    const int half = 1 << level;
    if (half >= team || half >= width) break;
    exchange<true>(words, 2 * half - 1, (threadIdx.x & half) != 0, buffer);
#pragma unroll unrolled
    for (int step = 1; step <= level; ++step)
      exchange<false>(words, half >> step, (threadIdx.x & half >> step) != 0, buffer);
    merge_bitonic<items>(words);
  }
}
