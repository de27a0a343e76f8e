// A warp holds 16 rows of a block's scores as the tensor cores lay them out. Each thread has two
// rows, the halves, and of each the same two columns in every eight.

constexpr int row_halves = used_rows > 8 ? 2 : 1;
constexpr int score_count = block_columns / 2, column_pairs = block_columns / 8;

FW_INLINE int own_row(int half) { return threadIdx.x % 32 / 4 + 8 * half; }
FW_INLINE int own_column(int pair) { return 8 * pair + threadIdx.x % 4 * 2; }
/// Among a thread's values.
FW_INLINE int index_of(int half, int pair, int lane = 0) { return 4 * pair + 2 * half + lane; }

/// A bit for each of the thread's columns.
FW_INLINE u32 own_columns_before(int end) {
  const int count = min(max(end - own_column(0), 0), block_columns);
  return __funnelshift_lc(~0U, 0, count / 8 * 2 + min(count % 8, 2));
}

/// Rounds two weights to 16 bits, as the A of the tensor cores.
FW_INLINE u32 pack_weights(float low, float high) {
  u32 pair;
  if constexpr (is_bfloat16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

/// For the two rows of a thread. See kernel/online_softmax.hpp.
class Dropout {
 public:
  /// `row_at(half)` is the position of a row that exists.
  template <class RowWordCode, class RowAt>
  FW_INLINE void load(const Arguments& arguments, RowAt row_at) {
    threshold_ = evaluate<ThresholdCode>(arguments, {});
#pragma unroll
    for (int half = 0; half < row_halves; ++half)
      row_words_[half] = evaluate<RowWordCode>(arguments, row_at(half));
  }

  /// Zeroes what belongs to the dropped weights of a pair.
  FW_INLINE void apply(int half, uint2 column_words, Sum& first, Sum& second) const {
    if (row_words_[half] * column_words.x <= threshold_) first = 0;
    if (row_words_[half] * column_words.y <= threshold_) second = 0;
  }

 private:
  u32 threshold_ = 0, row_words_[2] = {};
};

struct PackedWeights {
  u32 pairs[score_count / 2];

  FW_INLINE void set(int i, Sum first, Sum second) { pairs[i] = pack_weights(first, second); }
  FW_INLINE void keep_if(int i, bool first, bool second) {
    if (!first) pairs[i] &= 0xFFFF0000;
    if (!second) pairs[i] &= 0xFFFF;
  }
};
