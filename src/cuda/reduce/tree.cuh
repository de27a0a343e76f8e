// Combines the values of a row program's folds pairwise: within a thread and within a warp.

constexpr int step_length = is_across ? 1 : width * lanes;

template <int pass>
constexpr bool has_folds = passes[pass].accumulator_count > 0;

/// One value for each fold of a pass, in each of `rows` rows.
template <int pass, int rows = row_lanes>
struct Totals {
  static constexpr int first = passes[pass].first_accumulator;
  static constexpr int count = passes[pass].accumulator_count;
  static constexpr int size = rows * (count > 0 ? count : 1);
  static constexpr int bytes = size * sizeof(FoldWord);

  alignas(bytes % 16 == 0 ? 16 : bytes & -bytes) FoldWord words[size];

  static FW_INLINE Totals identity() {
    Totals totals = {};
#pragma unroll
    for (int i = 0; i < rows * count; ++i) totals.words[i] = identity_of(first + i % (size / rows));
    return totals;
  }

  FW_INLINE void from_ports(int row, const Port* ports) {
#pragma unroll
    for (int i = 0; i < count; ++i) words[row * count + i] = ports[operand_ports + first + i];
  }

  FW_INLINE void to_ports(int row, Port* ports) const {
#pragma unroll
    for (int i = 0; i < count; ++i) ports[operand_ports + first + i] = words[row * count + i];
  }

  FW_INLINE Totals operator+(const Totals& other) const {
    Totals sum = {};
#pragma unroll
    for (int at = 0; at < rows * count; at += count) {
      Port ports[2 * size / rows];
#pragma unroll
      for (int i = 0; i < count; ++i)
        ports[i] = words[at + i], ports[count + i] = other.words[at + i];
      Faults none;
      Program<3 * pass + 2>::run(ports, nullptr, none, true);
#pragma unroll
      for (int i = 0; i < count; ++i) sum.words[at + i] = ports[i];
    }
    return sum;
  }

  /// Those of the thread whose number differs in the bit `distance`.
  FW_INLINE Totals of_partner(int distance) const {
    Totals theirs;
#pragma unroll
    for (int i = 0; i < size; ++i) theirs.words[i] = __shfl_xor_sync(~0U, words[i], distance);
    return theirs;
  }

  /// Makes identities of them. Hidden from the compiler, which would branch around the work for
  /// each.
  FW_INLINE void blank_unless(bool condition) {
    const Totals blank = identity();
#pragma unroll
    for (int i = 0; i < rows * count; ++i) {
      if constexpr (sizeof(FoldWord) == 4) asm volatile("" : "+r"(words[i]));
      if constexpr (sizeof(FoldWord) == 8) asm volatile("" : "+l"(words[i]));
      words[i] = condition ? words[i] : blank.words[i];
    }
  }

  FW_INLINE Totals unless(bool condition, const Totals& other) const {
    Totals chosen;
#pragma unroll
    for (int i = 0; i < size; ++i) chosen.words[i] = condition ? other.words[i] : words[i];
    return chosen;
  }
};

template <int count, class T>
FW_INLINE T fold_array(const T* values) {
  if constexpr (count == 1) {
    return values[0];
  } else {
    return fold_array<count / 2>(values) + fold_array<count / 2>(values + count / 2);
  }
}

/// Over the threads whose numbers differ in the bits from `low` up to `high`. Each gets the result.
template <int low, int high, class T>
FW_INLINE T fold_threads(T value) {
#pragma unroll
  for (int distance = low; distance < high; distance *= 2)
    value = value + value.of_partner(distance);
  return value;
}

/// The totals of a squad's `count` steps from the `first` on; `take` gives the thread's own for a
/// step. The row ends within `room` elements, which is tested once for every `share` steps.
///
/// Steps follow each other in the row, so where order matters each must be combined over the
/// threads first. Partners halve that work: one carries on with the earlier steps, and the other
/// with the later ones. So a thread's bits below `count` tell steps apart, until all its bits do.
template <int pass, int share, int count = steps, int first = 0, class Take>
FW_INLINE Totals<pass> fold_steps(Index room, Take take) {
  if (count == share && first > 0 && room <= first * step_length) return Totals<pass>::identity();
  constexpr int half = count / 2, threads = is_across || !has_folds<pass> ? 1 : width;
  constexpr bool trades = passes[pass].is_ordered && count <= threads;
  Totals<pass> totals;
  if constexpr (count == 1) {
    totals = take(first);
  } else {
    const Totals<pass> early = fold_steps<pass, share, half, first>(room, take);
    const Totals<pass> late = fold_steps<pass, share, half, first + half>(room, take);
    const bool is_odd = (threadIdx.x & half) != 0;
    totals = trades ? early.unless(is_odd, late) + late.unless(is_odd, early).of_partner(half)
                    : early + late;
  }
  if constexpr (trades && (count == threads || count == steps)) {
    return fold_threads<1, count>(fold_threads<count, threads>(totals));
  }
  return count == steps && !passes[pass].is_ordered ? fold_threads<1, threads>(totals) : totals;
}

/// The first `count` of `span` values in memory. Each thread of the warp gets the result.
template <int span, class T>
FW_INLINE T fold_in_warp(const T* entries, int count) {
  constexpr int threads = span < 32 ? span : 32, share = span / threads;
  T values[share];
#pragma unroll
  for (int i = 0; i < share; ++i) {
    const int position = threadIdx.x % threads * share + i;
    values[i] = T::identity();
    if (position < count) values[i] = entries[position];
  }
  return fold_threads<1, threads>(fold_array<share>(values));
}

/// `next(0)` to `next(count - 1)`. Where order matters there are at most 2^`depth` of them, and
/// subtrees wait for their neighbours as the digits of a binary counter do.
template <int pass, class Next>
FW_INLINE Totals<pass> fold_run(int count, Next next) {
  Totals<pass> totals = Totals<pass>::identity(), waiting[depth + 1];
#pragma unroll 1
  for (int i = 0; i < count; ++i) {
    const Totals<pass> latest = next(i);
    totals = passes[pass].is_ordered ? latest : totals + latest;
    bool carries = passes[pass].is_ordered;
#pragma unroll
    for (int level = 0; level < depth && carries; ++level) {
      if (i >> level & 1) {
        totals = waiting[level] + totals;
      } else if (i + 1 < count) {
        waiting[level] = totals;
        carries = false;
      }
    }
  }
  return totals;
}
