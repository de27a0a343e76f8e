// Combines the totals of a team's squads, in shared memory.

/// Shared memory in which a block's squads leave up to `capacity` totals for each of its teams.
template <int pass>
class BlockBoard {
  using T = Totals<pass>;
  static constexpr int teams = is_across ? width : 1;

 public:
  static FW_INLINE void open() {}

  static FW_INLINE T& at(int position) {
    __shared__ T entries[capacity * teams + (is_across ? 0 : capacity / 32)];
    return entries[position * teams + threadIdx.x % teams];
  }

  /// Every thread of a squad calls it with the same totals.
  static FW_INLINE void post(int position, const T& totals) {
    if (is_across || threadIdx.x % width == 0) at(position) = totals;
  }

  /// Waits for the first `count` entries, and gives their totals to every thread of the team.
  static FW_INLINE T fold(int count) {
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
      constexpr int span = capacity < 32 ? capacity : 32;
      if (capacity <= 32 || count <= 32) return fold_in_warp<span>(&at(0), count);
      for (int first = 32 * warp_number(); first < count; first += blockDim.x) {
        post(capacity + first / 32, fold_in_warp<span>(&at(first), count - first));
      }
      __syncthreads();
      return fold_in_warp<span>(&at(capacity), (count + 31) / 32);
    }
  }
};

/// The same for a row that the blocks of a cluster share. Each block has a copy, to which every
/// warp of the cluster sends, and a barrier that counts the bytes that have landed.
template <int pass>
class ClusterBoard {
  using T = Totals<pass>;

  struct Copy {
    T entries[capacity];
    Barrier landed;
  };

  static FW_INLINE Copy& copy() {
    __shared__ Copy own;
    return own;
  }

 public:
  /// For one thread. Nothing may be posted before the whole cluster has done this.
  static FW_INLINE void open() {
    copy().landed.initialize(1);
    copy().landed.arrive_and_expect(cluster_blocks * blockDim.x / 32 * T::bytes);
  }

  static FW_INLINE void post(int position, const T& totals) {
    if (threadIdx.x % 32 >= cluster_blocks) return;
#pragma unroll
    for (int i = 0; i < T::size; ++i) {
      copy().landed.send(threadIdx.x % 32, &copy().entries[position].words[i], totals.words[i]);
    }
  }

  static FW_INLINE T fold(int count) {
    copy().landed.wait_for_phase(0);
    return fold_in_warp<capacity>(copy().entries, count);
  }
};

template <int pass>
using Board = typename Choose<(cluster_blocks > 1), ClusterBoard<pass>, BlockBoard<pass>>::Type;

template <int pass = 0>
FW_INLINE void open_boards() {
  if constexpr (has_folds<pass>) Board<pass>::open();
  if constexpr (pass + 1 < pass_count) open_boards<pass + 1>();
}
