// A block may take a run of `summed_rows` rows in turn, and store only their sum. Each finished
// subtree of that sum waits in shared memory for its sibling, like a carry in a binary counter. A
// thread has the same columns in every row, so none waits for another.

constexpr int summed_levels = log2_of(summed_rows);

/// Where a row is in its run.
struct Turn {
  int number;
  bool is_last;
};

/// For each column and level, the bytes of the summed operands before this one.
__device__ constexpr int summed_bytes_before(int id) {
  return id == 0
             ? 0
             : summed_bytes_before(id - 1) + operands[id - 1].is_summed * operands[id - 1].bits / 8;
}

/// Adds to `sums` the earlier rows of its run, or leaves it for later ones. `first` is the number
/// of its first lane among the `columns` of a block's rows.
template <int id, int count, class OperandFragment>
FW_INLINE void add_to_run(OperandFragment& sums, Turn turn, int first, int columns) {
  using Float = typename Conditional<operands[id].bits == 64, double, float>::Type;
  using Bits = Unsigned<operands[id].bits>;
  extern __shared__ __align__(16) char waiting[];
  // Neighbouring threads take neighbouring banks.
  Float* own =
      reinterpret_cast<Float*>(waiting + summed_bytes_before(id) * summed_levels * columns) +
      first - threadIdx.x % width * (count - 1);
#pragma unroll
  for (int level = 0; level < summed_levels; ++level, own += columns) {
    if (turn.number >> level & 1) {
#pragma unroll
      for (int lane = 0; lane < count; ++lane)
        sums.replace(lane,
                     bit_cast<Bits>(own[lane * width] + bit_cast<Float>(Bits(sums.get(lane)))));
    } else if (!turn.is_last) {
#pragma unroll
      for (int lane = 0; lane < count; ++lane)
        own[lane * width] = bit_cast<Float>(Bits(sums.get(lane)));
      return;
    }
  }
}
