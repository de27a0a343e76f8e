// Combines the partial results of the subwarps that share a row, in shared memory.

/// Holds up to `max_partials` partial results for each of a block's rows.
template <int pass>
class BlockReduce {
  using T = Accumulators<pass>;
  static constexpr int rows = is_across ? width : 1;

 public:
  static FW_INLINE void initialize() {}

  static FW_INLINE T& at(int position) {
    __shared__ T entries[max_partials * rows + (is_across ? 0 : max_partials / 32)];
    return entries[position * rows + threadIdx.x % rows];
  }

  /// Every thread of a subwarp calls it with the same totals.
  static FW_INLINE void store_partial(int position, const T& totals) {
    if (is_across || threadIdx.x % width == 0) at(position) = totals;
  }

  /// Waits for the first `count` entries, and gives their totals to each of the row's threads.
  static FW_INLINE T reduce(int count) {
    __syncthreads();
    if constexpr (is_across) {
      for (int distance = 1; distance < count; distance *= 2) {
        const int step = 2 * distance * (blockDim.x / width);
        for (int i = threadIdx.x / width * 2 * distance; i + distance < count; i += step) {
          at(i) = at(i) + at(i + distance);
        }
        __syncthreads();
      }
      return at(0);
    } else {
      constexpr int span = max_partials < 32 ? max_partials : 32;
      if (max_partials <= 32 || count <= 32) return reduce_in_warp<span>(&at(0), count);
      for (int first = 32 * warp_index(); first < count; first += blockDim.x) {
        store_partial(max_partials + first / 32, reduce_in_warp<span>(&at(first), count - first));
      }
      __syncthreads();
      return reduce_in_warp<span>(&at(max_partials), (count + 31) / 32);
    }
  }
};

/// The same for a row that the blocks of a cluster share. Each block has a copy, to which every
/// warp of the cluster sends, and a barrier that counts the bytes that have arrived.
template <int pass>
class ClusterReduce {
  using T = Accumulators<pass>;

  struct Copy {
    T entries[max_partials];
    Barrier barrier;
  };

  static FW_INLINE Copy& copy() {
    __shared__ Copy own;
    return own;
  }

 public:
  /// For one thread. Nothing may be stored before the whole cluster has done this.
  static FW_INLINE void initialize() {
    copy().barrier.initialize(1);
    copy().barrier.arrive_and_expect(cluster_blocks * blockDim.x / 32 * T::bytes);
  }

  static FW_INLINE void store_partial(int position, const T& totals) {
    if (threadIdx.x % 32 >= cluster_blocks) return;
#pragma unroll
    for (int i = 0; i < T::size; ++i) {
      copy().barrier.send(threadIdx.x % 32, &copy().entries[position].words[i], totals.words[i]);
    }
  }

  static FW_INLINE T reduce(int count) {
    copy().barrier.wait_for_phase(0);
    return reduce_in_warp<max_partials>(copy().entries, count);
  }
};

template <int pass>
using SharedReduce =
    typename Conditional<(cluster_blocks > 1), ClusterReduce<pass>, BlockReduce<pass>>::Type;

template <int pass = 0>
FW_INLINE void initialize_barriers() {
  if constexpr (has_accumulators<pass>) SharedReduce<pass>::initialize();
  if constexpr (pass + 1 < pass_count) initialize_barriers<pass + 1>();
}
