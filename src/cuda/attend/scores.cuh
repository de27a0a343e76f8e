// Turns a block's sums of products into scores.

FW_INLINE Sum negative_infinity() { return bit_cast<float>(0xFF800000); }

/// The rows of one warp against one block of keys.
class BlockScores {
 public:
  /// It evaluates the mask, which need not wait for the sums.
  FW_INLINE BlockScores(const Arguments& arguments, const Tile& tile, u32 first_row,
                        const Block& block)
      : arguments_(arguments), tile_(tile), first_row_(first_row), block_(block) {
    if constexpr (has_dropout)
      dropout_.load<QueryWordCode>(arguments, [&](int half) { return position_of(half, 0); });
    if (!block.is_partial) return;
#pragma unroll
    for (int half = 0; half < row_halves; ++half) {
      const int left = tile.limit_of(arguments, position_of(half, 0).query) - block.first_key;
      allowed_[half] = own_columns_before(left);
    }
    if constexpr (has_mask) {
      if (block.needs_mask) apply_mask();
    }
  }

  /// `factor` is that of `SoftmaxScale`.
  FW_INLINE void finish(Sum* scores, Sum factor) const {
    if constexpr (has_score) apply_score(scores);
    if (!block_.is_partial) return;
    if (__builtin_expect(factor != 1, false)) {
#pragma unroll
      for (int i = 0; i < score_count; ++i) scores[i] *= factor;
    }
#pragma unroll
    for (int half = 0; half < row_halves; ++half) {
#pragma unroll
      for (int i = 0; i < 2 * column_pairs; ++i) {
        if (!is_allowed(half, i)) scores[index_of(half, i / 2, i % 2)] = negative_infinity();
      }
    }
  }

  /// Gives `weights` those of the thread's pair `i`, but for the ones that dropout takes.
  template <class Weights>
  FW_INLINE void set_kept(Weights& weights, int i, Sum first, Sum second) const {
    if constexpr (has_dropout) dropout_.apply(i % 2, key_words(i / 2), first, second);
    weights.set(i, first, second);
  }

 private:
  FW_INLINE uint2 key_words(int pair) const {
    Vectors<KeyWordCode, 2> vectors;
    vectors.load(arguments_, {0, 0, 0, 0, block_.first_key + own_column(pair)});
    u32 words[2];
#pragma unroll
    for (int lane = 0; lane < 2; ++lane) {
      Port ports[port_count];
      vectors.to_ports(lane, ports);
      Effects none;
      KeyWordCode::run(ports, arguments_.scalars, none, true);
      words[lane] = ports[result_port];
    }
    return {words[0], words[1]};
  }

  FW_INLINE bool is_allowed(int half, int i) const {
    return ((half == 0 ? allowed_[0] : allowed_[1]) >> i & 1) != 0;
  }

  FW_INLINE Position position_of(int half, int pair) const {
    Position at = tile_.row(arguments_, first_row_ + own_row(half)).at;
    at.key = block_.first_key + own_column(pair);
    return at;
  }

  FW_INLINE int keys_left(int pair) const {
    return int(arguments_.keys) - block_.first_key - own_column(0) - 8 * pair;
  }

  /// Runs a program for two keys, on `values` and into them. Unless it `is_careful`, it takes every
  /// key as allowed, so that the keys share what does not depend on them. It then only returns
  /// whether it has met a rare block or a fault, and should have been.
  template <class Code, bool is_careful>
  FW_INLINE bool run_pair(int half, int pair, Port* values) const {
    Vectors<Code, 2> vectors;
    vectors.template load<has_odd_keys>(arguments_, position_of(half, pair), keys_left(pair));
    Effects effects;
    bool needs_care = false;
#pragma unroll
    for (int lane = 0; lane < 2; ++lane) {
      Port ports[port_count];
      vectors.to_ports(lane, ports);
      ports[result_port] = values[lane];
      const bool in_bounds = is_careful ? is_allowed(half, 2 * pair + lane)
                                        : !Code::gathers_along_keys || lane < keys_left(pair);
      needs_care |= Code::template run < !is_careful &&
                    Code::has_side_exit > (ports, arguments_.scalars, effects, in_bounds, lane);
      values[lane] = ports[result_port];
    }
    return !is_careful && (effects.forget_fault() | needs_care);
  }

  template <bool is_careful>
  FW_INLINE bool run_mask(u32* masked) const {
    bool needs_care = false;
    masked[0] = masked[1] = 0;
#pragma unroll(is_careful ? 1 : mask_unrolling)
    for (int pair = 0; pair < column_pairs; ++pair) {
#pragma unroll
      for (int half = 0; half < row_halves; ++half) {
        Port allows[2] = {};
        needs_care |= run_pair<MaskCode, is_careful>(half, pair, allows);
        if (u8(allows[0]) == 0) masked[half] |= 1U << 2 * pair;
        if (u8(allows[1]) == 0) masked[half] |= 2U << 2 * pair;
      }
    }
    return needs_care;
  }

  FW_INLINE void apply_mask() {
    u32 masked[2];
    if (__builtin_expect(run_mask<false>(masked), false)) run_mask<true>(masked);
    allowed_[0] &= ~masked[0], allowed_[1] &= ~masked[1];
  }

  /// For `score_pairs` pairs. The second try is a loop, since a call would stall the tensor cores.
  FW_INLINE void run_score(Sum* scores, int first_pair) const {
    constexpr int count = 4 * score_pairs, step = 4 / row_halves;
    Port results[count];
    bool needs_care = false;
#pragma unroll
    for (int i = 0; i < count; ++i) results[i] = bit_cast<Bits>(scores[i]);
#pragma unroll
    for (int i = 0; i < count; i += step)
      needs_care |= run_pair<ScoreCode, false>(i / 2 % 2, first_pair + i / 4, results + i);
    if (__builtin_expect(needs_care, false)) {
      Port redone[count];
#pragma unroll
      for (int i = 0; i < count; ++i) redone[i] = bit_cast<Bits>(scores[i]);
#pragma unroll 1
      for (int i = 0; i < count; i += step)
        run_pair<ScoreCode, true>(i / 2 % 2, first_pair + i / 4, redone + i);
#pragma unroll
      for (int i = 0; i < count; ++i) results[i] = Bits(redone[i]);
    }
#pragma unroll
    for (int i = 0; i < count; ++i) scores[i] = sum_of(results[i]);
  }

  /// Copies of a long program for all the scores would not stay in the instruction cache. So it
  /// takes the first of them in each round, and those then move to the end.
  FW_INLINE void apply_score(Sum* scores) const {
    constexpr int pairs = column_pairs / score_rounds;
#pragma unroll 1
    for (int first = 0; first < column_pairs; first += pairs) {
#pragma unroll
      for (int pair = 0; pair < pairs; pair += score_pairs)
        run_score(scores + 4 * pair, first + pair);
      Sum rotated[score_count];
#pragma unroll
      for (int i = 0; i < score_count; ++i) rotated[i] = scores[(i + 4 * pairs) % score_count];
#pragma unroll
      for (int i = 0; i < score_count; ++i) scores[i] = rotated[i];
    }
  }

  const Arguments& arguments_;
  const Tile& tile_;
  const u32 first_row_;
  const Block block_;
  Dropout dropout_;
  /// A bit for each of the thread's keys.
  u32 allowed_[2] = {~0U, ~0U};
};
