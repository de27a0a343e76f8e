// The steps of attention's backward pass that lie between and after its products. They are those of
// kernel/online_softmax.hpp.

template <int... id>
FW_INLINE bool loads_along(Ids<id...>, int axis) {
  return ((operands[id].role == Role::load && varies_along<id>(axis)) || ...);
}

/// A warp's 16 rows of one gradient, whose columns lie along `axis`.
template <class Code, int width, Axis axis = feature_axis>
struct GradientSums {
  static constexpr int count = width / 2;

  Sum sums[count] = {};

  FW_INLINE void store(const Arguments& arguments, const Tile tile, u32 first_row,
                       int first_key = 0) const {
    const Port scale = evaluate<ScaleCode>(arguments, {});
    const int first_column = first_key + own_column(0) + threadIdx.x % 2 * 6;
#pragma unroll
    for (int half = 0; half < row_halves; ++half) {
      Sum fours[width / 16][4];
#pragma unroll
      for (int i = 0; i < width / 16; ++i) trade(half, 2 * i, fours[i]);
      const int row = tile.first_row + first_row + own_row(half);
      if (row >= row_count(arguments)) continue;
      Position at = tile.at(tile.head, row, 0);
#pragma unroll
      for (int i = 0; i < width / 4; i += Code::lanes) {
        (axis == key_axis ? at.key : at.feature) = first_column + i / 4 * 16 + i % 4;
        if (axis == key_axis ? at.key < min(first_key + block_columns, int(arguments.keys))
                             : i / 4 * 16 + 16 <= Code::size || at.feature < Code::size)
          store_vector(arguments, at, fours[i / 4] + i % 4, scale);
      }
    }
  }

 private:
  /// Of two pairs, an even thread takes its neighbour's first, and an odd one its neighbour's
  /// second. Four threads then fill a sector.
  FW_INLINE void trade(int half, int pair, Sum* four) const {
    const bool is_odd = threadIdx.x % 2 != 0;
#pragma unroll
    for (int lane = 0; lane < 2; ++lane) {
      const Sum first = sums[index_of(half, pair, lane)],
                second = sums[index_of(half, pair + 1, lane)];
      const Sum other = __shfl_xor_sync(~0U, is_odd ? first : second, 1);
      four[lane] = is_odd ? other : first, four[2 + lane] = is_odd ? second : other;
    }
  }

  static FW_INLINE void store_vector(const Arguments& arguments, Position at, const Sum* own,
                                     Port scale) {
    Vectors<Code, Code::lanes> vectors;
    run_lanes<Code, Code::lanes>(
        arguments.scalars,
        [&](int lane, Port* ports) {
          ports[result_port + sum_port] = bit_cast<Bits>(own[lane]);
          ports[result_port + scale_port] = scale;
          return true;
        },
        [&](int lane, const Port* ports) { vectors.from_ports(lane, ports); });
    vectors.store(arguments, at);
  }
};

/// The rows of one warp against one block of columns.
///
/// `Statistics` give `of<Code>(half, pair)`, the two values of a part for the thread's columns, and
/// say whether the warp `has_shift()`. `drop(half, pair, first, second)` applies any dropout.
class BlockGradients {
 public:
  /// It evaluates the mask, which need not wait for the sums.
  FW_INLINE BlockGradients(const Arguments& arguments, const Tile& tile, u32 first_row,
                           const Block& block)
      : arguments_(arguments), tile_(tile), first_row_(first_row), block_(block) {
    if (__builtin_expect(!block.is_partial, true)) return;
#pragma unroll
    for (int half = 0; half < row_halves; ++half) {
      const int row = row_of(half);
      const int end = owns_keys ? int(arguments.queries) : tile.limit_of(arguments, row);
      allowed_[half] = own_columns_before(end - block.first_column);
      if (owns_keys)
        allowed_[half] &=
            ~own_columns_before(tile.first_query_of(arguments, row) - block.first_column);
    }
    if constexpr (has_mask) {
      if (block.needs_mask) apply_mask();
    }
  }

  /// Turns the sums into what `differentiate` takes: the weights times the score's slopes.
  template <class Statistics, class Drop>
  FW_INLINE void weigh(Sum* scores, const Statistics& statistics, Drop drop,
                       const SoftmaxScale& scale, Weights& weights) {
    constexpr int pairs = has_score ? 2 : column_pairs;
    const bool is_unusual =
        has_score || element_bytes > 2 || scale.factor != 1 || statistics.has_shift();
#pragma unroll
    for (int first = 0; first < column_pairs; first += pairs) {
      Sum slopes[4 * pairs];
      if constexpr (has_score) apply_score<4 * pairs>(scores + 4 * first, slopes, first);
      if (__builtin_expect(is_unusual, false)) {
        for_each_pair<pairs>(scores, first, [&](int half, int pair, Sum* own) {
          const Sums<2> shifts = statistics.template of<ShiftCode>(half, pair);
#pragma unroll
          for (int lane = 0; lane < 2; ++lane)
            own[lane] = (has_score ? own[lane] : own[lane] * scale.factor) - shifts.at[lane];
        });
      }
      for_each_pair<pairs>(scores, first, [&](int half, int pair, Sum* own) {
        const Sums<2> offsets = statistics.template of<OffsetCode>(half, pair);
#pragma unroll
        for (int lane = 0; lane < 2; ++lane)
          own[lane] = weight(fma(own[lane], scale.rate, -offsets.at[lane]));
        if (stores_for_scores)
          memcpy(for_scores_.sums + index_of(half, pair), own, 2 * sizeof(Sum));
        if constexpr (has_value_sums) {
          Sum kept[] = {own[0], own[1]};
          drop(half, pair, kept[0], kept[1]);
          weights.set(2 * pair + half, kept[0], kept[1]);
        }
#pragma unroll
        for (int lane = 0; has_score && lane < 2; ++lane)
          own[lane] *= slopes[index_of(half, pair - first, lane)];
      });
    }
    if (has_value_sums) hide(weights);
  }

  /// `products` are those of the cotangents with the values.
  template <class Statistics, class Drop>
  FW_INLINE void differentiate(const Sum* weights, Sum* products, const Statistics& statistics,
                               Drop drop, Weights& gradients) {
    for_each_pair<column_pairs>(products, 0, [&](int half, int pair, Sum* own) {
      const Sums<2> deltas = statistics.template of<DeltaCode>(half, pair);
      drop(half, pair, own[0], own[1]);
      const int i = index_of(half, pair);
#pragma unroll
      for (int lane = 0; lane < 2; ++lane) {
        own[lane] -= deltas.at[lane];
        if (stores_for_scores) for_scores_.sums[i + lane] *= own[lane];
      }
      gradients.set(2 * pair + half, weights[i] * own[0], weights[i + 1] * own[1]);
    });
    hide(gradients);
  }

  /// Stores the gradients of the scores themselves, if they are wanted.
  FW_INLINE void store_for_scores() const {
    if constexpr (stores_for_scores)
      for_scores_.store(arguments_, tile_, first_row_, block_.first_column);
  }

  /// Of the thread's value `i` from a pair on. If `Code` would read past the end of an axis, it is
  /// the last position there.
  template <class Code, int lanes = 1>
  FW_INLINE Position position_of(int first_pair, int i) const {
    const auto stay_within = [](int position, int last, int axis) {
      return Code::gathers || loads_along(typename Code::Operands{}, axis) ? min(position, last)
                                                                           : position;
    };
    Position at = tile_.at(block_.head, row_of(i / 2 % 2),
                           block_.first_column + own_column(first_pair + i / 4) + i % 2);
    at.query = stay_within(at.query, arguments_.queries - 1, query_axis);
    at.key = stay_within(at.key, arguments_.keys - lanes, key_axis);
    return at;
  }

 private:
  static constexpr bool stores_for_scores = has_score_gradient && !owns_keys;

  FW_INLINE int row_of(int half) const { return tile_.first_row + first_row_ + own_row(half); }

  template <int count, class Visit>
  static FW_INLINE void for_each_pair(Sum* values, int first, Visit visit) {
#pragma unroll
    for (int i = 0; i < count * row_halves; ++i) {
      const int half = i % row_halves, pair = first + i / row_halves;
      visit(half, pair, values + index_of(half, pair));
    }
  }

  FW_INLINE void hide(Weights& weights) const {
    if (__builtin_expect(!block_.is_partial, true)) return;
#pragma unroll
    for (int i = 0; i < score_count / 2; ++i) {
      const u32 bits = allowed_[i % 2] >> i / 2 * 2;
      weights.keep_if(i, (bits & 1) != 0, (bits & 2) != 0);
    }
  }

  /// Returns whether it has skipped a rare block. The forward pass has reported any fault.
  template <class Code, bool skips_rare>
  FW_INLINE bool run(int first_pair, int i, Port* ports) const {
    // Where the columns are keys, the two of a pair share their loads.
    constexpr int lanes = owns_keys || has_odd_keys ? 1 : 2;
    Vectors<Code, lanes> vectors;
    vectors.load(arguments_, position_of<Code, lanes>(first_pair, i - i % lanes));
    vectors.to_ports(i % lanes, ports);
    Effects effects;
    const bool has_skipped =
        Code::template run<skips_rare>(ports, arguments_.scalars, effects, true);
    effects.forget_fault();
    return has_skipped;
  }

  FW_INLINE void apply_mask() {
#pragma unroll(MaskCode::has_side_exit ? 1 : mask_unrolling)
    for (int pair = 0; pair < column_pairs; ++pair) {
#pragma unroll
      for (int i = 0; i < 2 * row_halves; ++i) {
        Port ports[port_count];
        run<MaskCode, false>(pair, i, ports);
        if (u8(ports[result_port]) == 0) allowed_[i / 2] &= ~(1U << (2 * pair + i % 2));
      }
    }
  }

  template <bool skips_rare>
  FW_INLINE bool run_score(int first_pair, int i, Sum& score, Sum& slope) const {
    Port ports[port_count];
    ports[result_port] = bit_cast<Bits>(score);
    const bool has_skipped = run<ScoreCode, skips_rare>(first_pair, i, ports);
    score = sum_of(ports[result_port]), slope = sum_of(ports[result_port + slope_port]);
    return has_skipped;
  }

  /// The second try is a loop, since a call would stall the tensor cores.
  template <int count>
  FW_INLINE void apply_score(Sum* scores, Sum* slopes, int first_pair) const {
    Sum sums[count];
    bool has_skipped = false;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      sums[i] = scores[i];
      if (i / 2 % 2 < row_halves)
        has_skipped |= run_score<ScoreCode::has_side_exit>(first_pair, i, scores[i], slopes[i]);
    }
    if (ScoreCode::has_side_exit && __builtin_expect(has_skipped, false)) {
      Sum redone[2][count];
#pragma unroll
      for (int i = 0; i < count; ++i) redone[0][i] = sums[i];
#pragma unroll 1
      for (int i = 0; i < count; ++i) run_score<false>(first_pair, i, redone[0][i], redone[1][i]);
#pragma unroll
      for (int i = 0; i < count; ++i) scores[i] = redone[0][i], slopes[i] = redone[1][i];
    }
  }

  const Arguments& arguments_;
  const Tile& tile_;
  const u32 first_row_;
  const Block block_;
  GradientSums<ScoreGradientCode, (block_columns > 16 ? block_columns : 16), key_axis> for_scores_;
  /// A bit for each of the thread's columns.
  u32 allowed_[2] = {~0U, ~0U};
};

/// For a warp's rows. A key has the same word for every head.
FW_INLINE Dropout dropout_of(const Arguments& arguments, const Tile& tile, u32 first_row) {
  Dropout dropout;
  if constexpr (has_dropout) {
    dropout.load<RowWordCode>(
        arguments, [&](int half) { return tile.row_at(arguments, first_row + own_row(half)); });
  }
  return dropout;
}

using HeadSums = GradientSums<ByRole<KeyGradientCode, QueryGradientCode>, padded_head>;
using ValueSums = GradientSums<ValueGradientCode, padded_values>;
