// The steps of kernel/online_softmax.hpp, for the two rows of a thread.

constexpr int output_count = warp_columns / 2;

FW_INLINE Sum lowest_sum() { return sizeof(Sum) == 4 ? -0x1.FFFFFEp127 : -0x1.FFFFFFFFFFFFFp1023; }

/// Of one row, through a chunk or several.
struct RowWeights {
  Sum reference = lowest_sum();
  Sum total = 0;
};

/// What a total and a chunk's sum are multiplied by before they are added.
struct Merge {
  /// Adds the chunk's weights to the totals.
  FW_INLINE Merge(RowWeights& totals, RowWeights chunk, Sum rate) {
    const Sum lesser = weight(-fabs(totals.reference - chunk.reference) * rate);
    const bool chunk_leads = chunk.reference > totals.reference;
    of_total = chunk_leads ? lesser : 1;
    of_chunk = chunk_leads ? 1 : lesser;
    totals = {chunk_leads ? chunk.reference : totals.reference, add(totals.total, chunk.total)};
  }

  FW_INLINE Sum add(Sum total, Sum sum) const { return fma(sum, of_chunk, total * of_total); }

  Sum of_total, of_chunk;
};

/// What the output's sums are multiplied by when a reference moves.
struct Rescaling {
  bool is_needed = false;
  Sum factors[2] = {1, 1};

  FW_INLINE void apply(Sum* outputs) const {
    if (!is_needed) return;
#pragma unroll
    for (int i = 0; i < output_count; ++i) {
      if (i / 2 % 2 < row_halves) outputs[i] *= factors[i / 2 % 2];
    }
  }
};

class OnlineSoftmax {
  static constexpr bool folds_reference = element_bytes == 2;

 public:
  /// Calls `take(i, first, second)` with the weights of the thread's pair `i`, perhaps twice.
  ///
  /// References seldom move, and the hardware's weights show when one should have. So if it
  /// `guesses_references`, and the last block kept its own, it tries first without the greatest
  /// scores.
  template <class Take>
  FW_INLINE Rescaling take_block(Sum* scores, Sum rate, Take take) {
    Rescaling rescaling;
    bool is_careful = !guesses_references || expects_move_;
    expects_move_ = false;
#pragma unroll 1
    for (;; is_careful = true) {
      if (__builtin_expect(is_careful, !guesses_references))
        move_references(scores, rate, rescaling);
      Sum sums[2][2];
      memcpy(sums, sums_, sizeof sums);
#pragma unroll
      for (int i = 0; i < score_count / 2; ++i) {
        const int half = i % 2;
        const Sum first = weight_of(scores[2 * i], half, rate);
        const Sum second = weight_of(scores[2 * i + 1], half, rate);
        if (half < row_halves) sums[half][0] += first, sums[half][1] += second;
        take(i, first, second);
      }
      if (guesses_references && __builtin_expect(may_hold_large_weight(sums), false)) {
        expects_move_ = true;
        if (!is_careful) continue;
      }
      memcpy(sums_, sums, sizeof sums);
      return rescaling;
    }
  }

  /// Starts over.
  FW_INLINE void end_chunk(RowWeights* rows) {
#pragma unroll
    for (int half = 0; half < row_halves; ++half) {
      Sum total = sums_[half][0] + sums_[half][1];
      total += __shfl_xor_sync(~0U, total, 1);
      rows[half] = {references_[half], total + __shfl_xor_sync(~0U, total, 2)};
    }
    *this = {};
  }

 private:
  FW_INLINE Sum weight_of(Sum score, int half, Sum rate) const {
    if (half >= row_halves) return 0;
    return weight(folds_reference ? fma(score, rate, -offsets_[half])
                                  : (score - references_[half]) * rate);
  }

  /// Half the limit leaves room for the sums' rounding.
  FW_INLINE bool may_hold_large_weight(const Sum (&sums)[2][2]) const {
    bool is_large = false;
#pragma unroll
    for (int i = 0; i < 2 * row_halves; ++i)
      is_large |= sums[i / 2][i % 2] - sums_[i / 2][i % 2] >= (1 << max_log2_weight) / 2;
    return __any_sync(~0U, is_large);
  }

  FW_INLINE void move_references(Sum* scores, Sum rate, Rescaling& rescaling) {
    Sum greatest[2];
    bool is_unusual = false;
#pragma unroll
    for (int half = 0; half < row_halves; ++half) {
      greatest[half] = greatest_of(scores, half);
      is_unusual |= moves(half, greatest[half], rate) || !folds(half, rate);
    }
    if (!__any_sync(~0U, is_unusual)) return;

    rescaling.is_needed = true;
    expects_move_ = !is_first_block_;
    is_first_block_ = false;
    bool all_fold = true;
#pragma unroll
    for (int half = 0; half < row_halves; ++half) {
      rescaling.factors[half] = move_reference(half, greatest[half], rate);
      offsets_[half] = folds(half, rate) ? references_[half] * rate : 0;
      all_fold &= folds(half, rate);
    }
    if (__all_sync(~0U, all_fold)) return;

    expects_move_ = true;
#pragma unroll
    for (int i = 0; i < score_count; ++i) {
      const int half = i / 2 % 2;
      if (half < row_halves) scores[i] -= folds(half, rate) ? 0 : references_[half];
    }
  }

  /// Four chains hide the latency.
  static FW_INLINE Sum greatest_of(const Sum* scores, int half) {
    constexpr int chains = column_pairs > 1 ? 4 : 2;
    Sum greatest[chains];
#pragma unroll
    for (int i = 0; i < 2 * column_pairs; ++i) {
      const Sum score = scores[index_of(half, i / 2, i % 2)];
      greatest[i % chains] = i < chains ? score : fmax(greatest[i % chains], score);
    }
    return fmax(fmax(greatest[0], greatest[1]), fmax(greatest[chains - 2], greatest[chains - 1]));
  }

  FW_INLINE bool moves(int half, Sum greatest, Sum rate) const {
    return (greatest - references_[half]) * rate > max_log2_weight;
  }

  /// If not, the reference is subtracted from the scores themselves.
  FW_INLINE bool folds(int half, Sum rate) const {
    return !folds_reference || fabs(references_[half] * rate) <= max_folded_reference;
  }

  FW_INLINE Sum move_reference(int half, Sum greatest, Sum rate) {
    greatest = fmax(greatest, __shfl_xor_sync(~0U, greatest, 1));
    greatest = fmax(greatest, __shfl_xor_sync(~0U, greatest, 2));
    const Sum before = references_[half];
    if (moves(half, greatest, rate)) references_[half] = greatest;
    const Sum factor = before == references_[half] ? 1 : weight((before - greatest) * rate);
    sums_[half][0] *= factor, sums_[half][1] *= factor;
    return factor;
  }

  Sum references_[2] = {lowest_sum(), lowest_sum()};
  Sum offsets_[2] = {};
  Sum sums_[2][2] = {};
  bool is_first_block_ = true, expects_move_ = true;
};
