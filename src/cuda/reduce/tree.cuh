// Combines a row program's accumulators pairwise: within a thread and within a warp.

constexpr int step_length = is_across ? 1 : width * lanes;

template <int pass>
constexpr bool has_accumulators = passes[pass].accumulator_count > 0;

/// The accumulators of a pass, for each of `rows` rows.
template <int pass, int rows = row_lanes>
struct Accumulators {
  static constexpr int first = passes[pass].first_accumulator;
  static constexpr int count = passes[pass].accumulator_count;
  static constexpr int size = rows * (count > 0 ? count : 1);
  static constexpr int bytes = size * sizeof(AccumulatorWord);

  alignas(bytes % 16 == 0 ? 16 : bytes & -bytes) AccumulatorWord words[size];

  static FW_INLINE Accumulators identity() {
    Accumulators totals = {};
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

  FW_INLINE Accumulators operator+(const Accumulators& other) const {
    Accumulators sum = {};
#pragma unroll
    for (int at = 0; at < rows * count; at += count) {
      Port ports[2 * size / rows];
#pragma unroll
      for (int i = 0; i < count; ++i)
        ports[i] = words[at + i], ports[count + i] = other.words[at + i];
      Effects none;
      Program<passes[pass].combining_program>::run(ports, nullptr, none, true);
#pragma unroll
      for (int i = 0; i < count; ++i) sum.words[at + i] = ports[i];
    }
    return sum;
  }

  /// Those of the thread whose number differs in the bit `distance`.
  FW_INLINE Accumulators shuffle_xor(int distance) const {
    Accumulators theirs;
#pragma unroll
    for (int i = 0; i < size; ++i) theirs.words[i] = __shfl_xor_sync(~0U, words[i], distance);
    return theirs;
  }

  /// Those of a thread of the same warp.
  FW_INLINE Accumulators shuffle(int thread) const {
    Accumulators theirs;
#pragma unroll
    for (int i = 0; i < size; ++i) theirs.words[i] = __shfl_sync(~0U, words[i], thread);
    return theirs;
  }

  /// Replaces them with identities unless `condition` holds. The empty asm keeps the compiler from
  /// branching around the work for each.
  FW_INLINE void mask_unless(bool condition) {
    const Accumulators identities = identity();
#pragma unroll
    for (int i = 0; i < rows * count; ++i) {
      if constexpr (sizeof(AccumulatorWord) == 4) asm volatile("" : "+r"(words[i]));
      if constexpr (sizeof(AccumulatorWord) == 8) asm volatile("" : "+l"(words[i]));
      words[i] = condition ? words[i] : identities.words[i];
    }
  }

  FW_INLINE Accumulators unless(bool condition, const Accumulators& other) const {
    Accumulators chosen;
#pragma unroll
    for (int i = 0; i < size; ++i) chosen.words[i] = condition ? other.words[i] : words[i];
    return chosen;
  }
};

__device__ constexpr int log2_of(int power) { return power == 1 ? 0 : 1 + log2_of(power / 2); }

template <int count, class T>
FW_INLINE T reduce_array(const T* values) {
  if constexpr (count == 1) {
    return values[0];
  } else {
    return reduce_array<count / 2>(values) + reduce_array<count / 2>(values + count / 2);
  }
}

/// Over the threads whose numbers differ in the bits from `low` up to `high`. Each gets the result.
template <int low, int high, class T>
FW_INLINE T reduce_threads(T value) {
#pragma unroll
  for (int distance = low; distance < high; distance *= 2)
    value = value + value.shuffle_xor(distance);
  return value;
}

/// Combines the totals of a subwarp's steps as they come. Each finished subtree waits on a stack
/// for its sibling, like a carry in a binary counter.
///
/// Steps follow each other in the row, so where order matters each must be reduced over the threads
/// first. A butterfly exchange halves that work at each level: one thread of a pair goes on with
/// the earlier steps, and the other with the later ones.
template <int pass>
class StepTree {
  using T = Accumulators<pass>;
  static constexpr int threads = is_across || !has_accumulators<pass> ? 1 : width;
  /// The steps of the largest subtree that exchanges.
  static constexpr int exchanged = !passes[pass].is_ordered ? 0 : threads < steps ? threads : steps;

 public:
  /// Takes a thread's own totals of one step.
  static FW_INLINE T of_step(const T& own) {
    return exchanged == 1 ? reduce_threads<1, threads>(own) : own;
  }

  /// `totals` are of `low` steps, from the `first` on. It joins them to the subtrees before them,
  /// up to one of `high` steps, and returns the largest that they finish.
  template <int low, int high>
  FW_INLINE T add(int first, T totals) {
    constexpr int first_level = log2_of(low), last_level = log2_of(high);
#pragma unroll
    for (int level = first_level; level < last_level; ++level) {
      const int half = 1 << level;
      if ((first & half) == 0) return stack_[level] = totals;
      const T& early = stack_[level];
      const bool is_odd = (threadIdx.x & half) != 0;
      totals = half < exchanged
                   ? early.unless(is_odd, totals) + totals.unless(is_odd, early).shuffle_xor(half)
                   : early + totals;
      if (2 * half == exchanged)
        totals =
            reduce_threads<1, exchanged>(reduce_threads<exchanged + !exchanged, threads>(totals));
    }
    return totals;
  }

  /// Takes the totals of all the steps.
  static FW_INLINE T finish(const T& totals) {
    return exchanged == 0 ? reduce_threads<1, threads>(totals) : totals;
  }

 private:
  T stack_[log2_of(steps) + 1];
};

/// The first `count` of `span` values in memory. Each thread of the warp gets the result.
template <int span, class T>
FW_INLINE T reduce_in_warp(const T* entries, int count) {
  constexpr int threads = span < 32 ? span : 32, share = span / threads;
  T values[share];
#pragma unroll
  for (int i = 0; i < share; ++i) {
    const int position = threadIdx.x % threads * share + i;
    values[i] = T::identity();
    if (position < count) values[i] = entries[position];
  }
  return reduce_threads<1, threads>(reduce_array<share>(values));
}

/// Reduces `next(0)` to `next(count - 1)`. Where order matters there are at most 2^`stack_depth` of
/// them. Each finished subtree then waits on a stack for its sibling, like a carry in a binary
/// counter.
template <int pass, class Next>
FW_INLINE Accumulators<pass> reduce_tiles(int count, Next next) {
  Accumulators<pass> totals = Accumulators<pass>::identity(), stack[stack_depth + 1];
#pragma unroll 1
  for (int i = 0; i < count; ++i) {
    const Accumulators<pass> latest = next(i);
    totals = passes[pass].is_ordered ? latest : totals + latest;
    bool carries = passes[pass].is_ordered;
#pragma unroll
    for (int level = 0; level < stack_depth && carries; ++level) {
      if (i >> level & 1) {
        totals = stack[level] + totals;
      } else if (i + 1 < count) {
        stack[level] = totals;
        carries = false;
      }
    }
  }
  return totals;
}
