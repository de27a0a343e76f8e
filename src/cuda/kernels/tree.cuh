// Combines the values of a row program's folds pairwise: within a thread, a squad and a block.

template <int pass>
constexpr bool has_folds = passes[pass].fold_count > 0;

/// One value for each fold of a pass, in each of `rows` rows.
template <int pass, int rows = row_lanes>
struct Totals {
  static constexpr int first = passes[pass].first_fold;
  static constexpr int count = passes[pass].fold_count;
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
      Program<3 * pass + 2>::run(ports, nullptr);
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

/// A squad's steps follow each other in the row, so each must be combined over the threads first.
/// Partners halve that work: one carries on with the even steps, and the other with the odd ones.
template <int count, int distance = 1, class T>
FW_INLINE T fold_steps_in_order(const T* values) {
  if constexpr (count > 1 && distance < width) {
    const bool is_odd = (threadIdx.x & distance) != 0;
    T halves[count / 2];
#pragma unroll
    for (int i = 0; i < count / 2; ++i) {
      const T &even = values[2 * i], &odd = values[2 * i + 1];
      halves[i] = even.unless(is_odd, odd) + odd.unless(is_odd, even).of_partner(distance);
    }
    return fold_steps_in_order<count / 2, 2 * distance>(halves);
  } else {
    // By now the thread's bits below `distance` tell steps apart.
    T totals[count];
#pragma unroll
    for (int i = 0; i < count; ++i) {
      totals[i] = fold_threads<1, distance>(fold_threads<distance, width>(values[i]));
    }
    return fold_array<count>(totals);
  }
}

/// The totals of a tile, from those of each thread's steps.
template <int pass>
FW_INLINE Totals<pass> fold_tile(const Totals<pass>* values) {
  if constexpr (is_across || !has_folds<pass>) {
    return fold_array<steps>(values);
  } else if constexpr (passes[pass].is_ordered) {
    return fold_steps_in_order<steps>(values);
  } else {
    return fold_threads<1, width>(fold_array<steps>(values));
  }
}

/// Shared memory in which a block's squads leave up to `capacity` totals for each of its teams.
template <int pass>
class Board {
  using T = Totals<pass>;
  static constexpr int teams = is_across ? width : 1;
  static constexpr int warp_span = capacity < 32 ? capacity : 32;

 public:
  static FW_INLINE T& at(int position) {
    __shared__ T entries[capacity * teams + (is_across ? 0 : capacity / 32)];
    return entries[position * teams + threadIdx.x % teams];
  }

  /// Waits for the first `count` entries, and gives their totals to every thread of the team.
  static FW_INLINE T fold(int count) {
    __syncthreads();
    if constexpr (is_across) {
      for (int distance = 1; distance < count; distance *= 2) {
        const int step = 2 * distance * (max_threads / width);
        for (int i = threadIdx.x / width * 2 * distance; i + distance < count; i += step) {
          at(i) = at(i) + at(i + distance);
        }
        __syncthreads();
      }
      return at(0);
    } else {
      if (capacity <= 32 || count <= 32) return fold_in_warp(0, count);
      for (int first = threadIdx.x & -32; first < count; first += blockDim.x) {
        const T total = fold_in_warp(first, count);
        if (threadIdx.x % 32 == 0) at(capacity + first / 32) = total;
      }
      __syncthreads();
      return fold_in_warp(capacity, capacity + (count + 31) / 32);
    }
  }

 private:
  static FW_INLINE T fold_in_warp(int first, int end) {
    const int position = first + threadIdx.x % warp_span;
    T value = T::identity();
    if (position < end) value = at(position);
    return fold_threads<1, warp_span>(value);
  }
};
