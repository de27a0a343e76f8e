// The tree of a scan, within a thread, a warp and a block. A sweep up finds the totals of the
// subtrees, and a sweep down gives each leaf the total of all that precedes it.

using Totals = Accumulators<0>;

/// Calls `visit(i, prefix)` for each of `count` values, which follow `before`.
template <int count, class T, class Visit>
FW_INLINE void sweep_down(const T* values, const T& before, Visit visit, int first = 0) {
  if constexpr (count == 1) {
    visit(first, before);
  } else {
    constexpr int half = count / 2;
    const T between = before + reduce_array<half>(values);
    sweep_down<half>(values, before, visit, first);
    sweep_down<half>(values + half, between, visit, first + half);
  }
}

/// If `position` has the binary digit `size`, where the subtree of that digit ends.
FW_INLINE int end_of_subtree(int position, int size) { return (position & -size) - 1; }

FW_INLINE bool ends_subtree(int position, int size) { return (position + 1 & size - 1) == 0; }

/// Over `threads` neighbours in a warp. Each keeps the largest subtree that ends with it.
template <int threads, class T>
struct WarpTree {
  /// Returns the total of them all.
  FW_INLINE T sweep_up(T total) {
    subtree = total;
#pragma unroll
    for (int size = 1; size < threads; size *= 2) {
      total = total + total.shuffle_xor(size);
      subtree = subtree.unless(ends_subtree(threadIdx.x, 2 * size), total);
    }
    return total;
  }

  FW_INLINE T total() const {
    return threads == 1 ? subtree : subtree.shuffle(threadIdx.x % 32 | threads - 1);
  }

  FW_INLINE T sweep_down(T before) const {
#pragma unroll
    for (int size = threads / 2; size > 0; size /= 2) {
      const T left = subtree.shuffle(end_of_subtree(threadIdx.x % 32 | size, size));
      before = before.unless(threadIdx.x & size, before + left);
    }
    return before;
  }

  T subtree;
};

/// The same over the subwarps that share a row, through shared memory.
class BlockTree {
 public:
  FW_INLINE BlockTree(int row, int subwarp) : row_(row), subwarp_(subwarp) {}

  /// Returns the total of them all to the last subwarp.
  FW_INLINE Totals sweep_up(Totals total, bool is_leader) const {
#pragma unroll
    for (int size = 1; size < subwarps; size *= 2) {
      const bool is_left = (subwarp_ & size) == 0;
      if (is_leader && is_left && ends_subtree(subwarp_, size)) at(subwarp_) = total;
      __syncthreads();
      if (ends_subtree(subwarp_, 2 * size)) total = at(subwarp_ - size) + total;
    }
    return total;
  }

  FW_INLINE Totals sweep_down(Totals before) const {
#pragma unroll
    for (int size = subwarps / 2; size > 0; size /= 2) {
      if (subwarp_ & size) before = before + at(end_of_subtree(subwarp_, size));
    }
    return before;
  }

 private:
  FW_INLINE Totals& at(int subwarp) const {
    __shared__ Totals subtrees[subwarps][rows_per_block];
    return subtrees[subwarp][row_];
  }

  int row_;
  int subwarp_;
};
