// A pass of attention's backward kernel on Hopper. Its blocks are persistent, and claim tiles from
// a counter.
//
// One warp lists the blocks of columns and starts their copies. Each consumer warpgroup has 64
// rows, and the two take turns to start a block. A consumer works on its scores while the tensor
// cores run its next product. If the pass `is_light`, it also starts a block before the last one's
// sums are done. Otherwise it multiplies its weights while it works on their gradients.

constexpr int consumer_warps = 4 * row_groups;
using Rows = Matrices<64>;
using Columns = Matrices<block_columns>;

struct alignas(16) Step {
  Block block;
  bool is_last;
};

struct Claim {
  Tile tile;
  bool exists, has_blocks;
};

template <class Code>
constexpr int statistic_number = 0;
template <>
constexpr int statistic_number<OffsetCode> = 1;
template <>
constexpr int statistic_number<DeltaCode> = 2;

struct alignas(16) ColumnStatistics {
  Sum values[3][owns_keys ? block_columns : 2];

  FW_INLINE bool has_shift() const {
    u32 bits = 0;
#pragma unroll
    for (int first = 0; first < block_columns; first += 64) {
      const uint2 two = reinterpret_cast<const uint2*>(
          values[0])[min(first / 2 + threadIdx.x % 32, block_columns / 2 - 1)];
      bits |= two.x | two.y;
    }
    return __any_sync(~0U, bits != 0);
  }

  template <class Code>
  FW_INLINE Sums<2> of(int /*half*/, int pair) const {
    return *reinterpret_cast<const Sums<2>*>(&values[statistic_number<Code>][own_column(pair)]);
  }
};

struct RowStatistics {
  Sum values[3][2];

  template <class... Code>
  FW_INLINE void load(const Arguments& arguments, const Tile& tile, u32 first_row) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Position at = tile.row_at(arguments, first_row + own_row(half));
      ((values[statistic_number<Code>][half] = sum_of(evaluate<Code>(arguments, at))), ...);
    }
  }

  FW_INLINE bool has_shift() const {
    return __any_sync(~0U, values[0][0] != 0 || values[0][1] != 0);
  }

  template <class Code>
  FW_INLINE Sums<2> of(int half, int /*pair*/) const {
    return {values[statistic_number<Code>][half], values[statistic_number<Code>][half]};
  }
};

struct Shared {
  /// A consumer still needs its tile after it has released the rows.
  static constexpr u32 claim_slots = 4;

  Rows rows[row_stages][row_groups];
  Columns columns[stages];
  ColumnStatistics statistics[stages];
  alignas(16) u32 column_words[stages][has_dropout ? block_columns : 4];
  Step steps[stages];
  Claim claims[claim_slots];
  Ring<row_stages> row_ring;
  Ring<stages> column_ring;
  /// For the copies that must be made finite before a consumer sees them.
  Barrier landed;

  /// Each of the producer's threads copies some statistics and words.
  FW_INLINE void initialize() {
    if (may_mask_values && threadIdx.x == 0) landed.initialize(1);
    row_ring.initialize(1, consumer_warps);
    column_ring.initialize(owns_keys || has_dropout ? 1 + 32 : 1, consumer_warps);
  }
};
static_assert(sizeof(Shared) <= shared_bytes);
extern __shared__ Shared shared[];

class Producer {
 public:
  FW_INLINE Producer(const Arguments& arguments, const TensorMaps& maps)
      : arguments_(arguments), maps_(maps) {}

  FW_INLINE void run() {
    const u32 tiles = tiles_in_line(arguments_) * u32(arguments_.all_key_heads) *
                      (owns_keys ? 1 : u32(arguments_.group));
#pragma unroll 1
    for (u32 count = 0, number = blockIdx.x - first_block(arguments_);;
         ++count, number = claim_tile()) {
      if (number >= tiles) {
        send_rows({}, count);
        break;
      }
      const Tile tile = tile_at(arguments_, number);
      BlockCursor cursor(arguments_, tile);
      Block next;
      bool has_next = cursor.take(next);
      if (has_next) {
        const Block first = next;
        has_next = cursor.take(next);
        send_columns(tile, {first, !has_next});
        send_rows({tile, true, true}, count);
      } else {
        send_rows({tile, true, false}, count);
      }
#pragma unroll 1
      while (has_next) {
        const Block block = next;
        has_next = cursor.take(next);
        send_columns(tile, {block, !has_next});
      }
    }
    // A copy must not outlive its thread.
    asm volatile("cp.async.wait_all;" ::: "memory");
  }

 private:
  /// Each block starts with a tile of its own, so that its first copies wait for nothing.
  FW_INLINE u32 claim_tile() const {
    u32* const counters = Progress::of(arguments_).claimed_tiles[is_redoing(arguments_)];
    const u32 claimed = threadIdx.x == 0 ? atomicAdd(counters + pass_number, 1) : 0;
    return u32(arguments_.pass_ends[pass_number]) - first_block(arguments_) + shuffle(0, claimed);
  }

  template <bool are_keys, int rows>
  FW_INLINE void copy(Matrices<rows>& matrices, Position at, Barrier& full) const {
    using HeadCode = typename Conditional<are_keys, KeyCode, QueryCode>::Type;
    using OtherCode = typename Conditional<are_keys, ValueCode, CotangentCode>::Type;
#pragma unroll 1
    for (int row = 0; row < rows; row += box_rows, (are_keys ? at.key : at.query) += box_rows) {
      copy_boxes<HeadCode>(are_keys ? maps_.keys : maps_.queries, matrices.heads, row, at, full);
      copy_boxes<OtherCode>(are_keys ? maps_.values : maps_.cotangents, matrices.values, row, at,
                            full);
    }
  }

  /// The barrier that counts a copy's bytes.
  FW_INLINE Barrier& on_way_to(Barrier& full) const {
    return is_redoing(arguments_) ? shared->landed : full;
  }

  template <bool are_keys, int rows>
  FW_INLINE void hand_over(Matrices<rows>* matrices, int count, Barrier& full) {
    __syncwarp();
    if (__builtin_expect(!is_redoing(arguments_), true)) return;
    shared->landed.wait_for_phase(landings_++);
#pragma unroll 1
    for (int i = 0; i < count; ++i) matrices[i].template make_factors_finite<are_keys, 32>();
    fence_for_async_proxy();
    __syncwarp();
    full.arrive_if(threadIdx.x == 0);
  }

  FW_INLINE void send_rows(const Claim& claim, u32 count) {
    Barrier& full = shared->row_ring.acquire(count);
    if (elect_one_sync()) {
      shared->claims[count % Shared::claim_slots] = claim;
      on_way_to(full).arrive_and_expect(claim.has_blocks ? row_groups * sizeof(Rows) : 0);
#pragma unroll 1
      for (int group = 0; claim.has_blocks && group < row_groups; ++group) {
        copy<owns_keys>(shared->rows[count % row_stages][group],
                        claim.tile.at(claim.tile.head, claim.tile.first_row + 64 * group, 0),
                        on_way_to(full));
      }
    }
    hand_over<owns_keys>(shared->rows[count % row_stages], claim.has_blocks ? row_groups : 0, full);
  }

  /// Starts copying a part that has four bytes for each column.
  template <class Code, class Word>
  FW_INLINE void copy_words(Word* values, Position at) const {
    int& column = owns_keys ? at.query : at.key;
    const int first = column;
#pragma unroll
    for (int start = 0; start < block_columns; start += 32) {
      const int i = start + threadIdx.x % 32;
      column = min(first + i, column_count(arguments_) - 1);
      copy_async<4>(reinterpret_cast<char*>(values + i),
                    address_of_first(arguments_, at, typename Code::Operands{}), 4,
                    i < block_columns);
    }
  }

  template <class... Code>
  FW_INLINE void copy_statistics(Position at) const {
    (copy_words<Code>(shared->statistics[count_ % stages].values[statistic_number<Code>], at), ...);
  }

  FW_INLINE void send_columns(const Tile& tile, const Step& step) {
    Barrier& full = shared->column_ring.acquire(count_);
    const Position at = tile.at(step.block.head, 0, step.block.first_column);
    if (elect_one_sync()) {
      shared->steps[count_ % stages] = step;
      on_way_to(full).arrive_and_expect(sizeof(Columns));
      copy<!owns_keys>(shared->columns[count_ % stages], at, on_way_to(full));
    }
    hand_over<!owns_keys>(shared->columns + count_ % stages, 1, full);
    if constexpr (owns_keys) copy_statistics<ShiftCode, OffsetCode, DeltaCode>(at);
    if constexpr (has_dropout)
      copy_words<ColumnWordCode>(shared->column_words[count_ % stages], at);
    if (owns_keys || has_dropout) arrive_after_copies(full);
    ++count_;
  }

  const Arguments& arguments_;
  const TensorMaps& maps_;
  u32 count_ = 0, landings_ = 0;
};

class Consumer {
 public:
  FW_INLINE Consumer(const Arguments& arguments, u32 warp)
      : arguments_(arguments), warp_(warp), scale_(arguments) {}

  FW_INLINE void run() {
    if (warp_ / 4 == row_groups - 1) pass_turn(warp_ / 4);
#pragma unroll 1
    for (u32 count = 0;; ++count) {
      shared->row_ring.wait(count);
      const Claim& claim = shared->claims[count % Shared::claim_slots];
      if (!claim.exists) return;
      HeadSums head_sums;
      ValueSums value_sums;
      if (shuffle(0, claim.has_blocks)) {
        sum_tile(claim.tile, count, head_sums.sums, value_sums.sums);
      } else {
        shared->row_ring.release(count);
      }
      if (may_mask_values && has_head_sums) watch<HeadSums::count>(arguments_, head_sums.sums);
      if (may_mask_values && has_value_sums) watch<ValueSums::count>(arguments_, value_sums.sums);
      if constexpr (has_head_sums) head_sums.store(arguments_, claim.tile, 16 * warp_);
      if constexpr (has_value_sums) value_sums.store(arguments_, claim.tile, 16 * warp_);
    }
  }

 private:
  FW_INLINE void sum_tile(const Tile& tile, u32 tile_count, Sum* head_sums, Sum* value_sums) {
    RowStatistics of_rows;
    if (!owns_keys) of_rows.load<ShiftCode, OffsetCode, DeltaCode>(arguments_, tile, 16 * warp_);
    const Dropout dropout = dropout_of(arguments_, tile, 16 * warp_);
    const auto rows = BoxDescriptor::of(shared->rows[0][0].heads.bytes)
                          .after(tile_count % row_stages * row_groups + warp_ / 4, sizeof(Rows));
    Weights weights = {}, gradients = {};
    const auto end_sums = [&](bool exist) {
      if (has_head_sums) fence_operands<HeadSums::count>(head_sums);
      if (has_head_sums) fence_operands<score_count / 2>(gradients.pairs);
      if (has_value_sums) fence_operands<ValueSums::count>(value_sums);
      if (has_value_sums) fence_operands<score_count / 2>(weights.pairs);
      shared->column_ring.release(count_ - 1, exist);
    };
#pragma unroll 1
    for (bool is_first = true, is_last = false; !is_last; is_first = false) {
      const u32 slot = count_ % stages;
      const auto columns =
          BoxDescriptor::of(shared->columns->heads.bytes).after(slot, sizeof(Columns));
      const auto column_values = columns.after(1, sizeof(Columns::Heads));
      Sum scores[score_count], products[score_count];
      shared->column_ring.wait(count_);
      wait_for_turn(warp_ / 4);
      start_products<Rows::Heads, Columns::Heads>(
          rows, columns, [&](u64 a, u64 b, bool adds) { wgmma(scores, a, b, adds); });
      if (is_light) {
        warpgroup_wait<1>();
        end_sums(!is_first);
      }
      if constexpr (has_head_sums) {
        start_products<Rows::Values, Columns::Values>(
            rows.after(1, sizeof(Rows::Heads)), column_values,
            [&](u64 a, u64 b, bool adds) { wgmma(products, a, b, adds); });
      }
      pass_turn(warp_ / 4);
      const Step step = shared->steps[slot];
      is_last = step.is_last;
      BlockGradients block(arguments_, tile, 16 * warp_, step.block);
      const auto& statistics = [&]() -> const auto& {
        if constexpr (owns_keys) {
          return shared->statistics[slot];
        } else {
          return of_rows;
        }
      }();
      const auto drop = [&](int half, int pair, Sum& first, Sum& second) {
        const u32* const words = shared->column_words[slot] + own_column(pair);
        if (has_dropout) dropout.apply(half, *reinterpret_cast<const uint2*>(words), first, second);
      };
      const auto start_values = [&] {
        start_sums<Columns::Values>(weights, column_values, [&](const u32* a, u64 b) {
          of_values::wgmma(value_sums, a, b, true);
        });
      };

      warpgroup_wait<has_head_sums ? 1 : 0>();
      fence_operands<score_count>(scores);
      // A query or a key that no sum multiplies shows only here.
      if (may_mask_values && !sums_queries_and_keys) watch<score_count>(arguments_, scores);
      block.weigh(scores, statistics, drop, scale_, weights);
      if constexpr (has_value_sums && !is_light) start_values();
      if constexpr (has_head_sums) {
        warpgroup_wait<has_value_sums && !is_light ? 1 : 0>();
        fence_operands<score_count>(products);
      }
      shared->row_ring.release(tile_count, is_last);
      if constexpr (has_head_sums)
        block.differentiate(scores, products, statistics, drop, gradients);
      if constexpr (has_value_sums && is_light) start_values();
      if constexpr (has_head_sums)
        start_sums<Columns::Heads>(gradients, columns, [&](const u32* a, u64 b) {
          of_heads::wgmma(head_sums, a, b, true);
        });
      block.store_for_scores();
      ++count_;
      if (!is_light) {
        warpgroup_wait<0>();
        end_sums(true);
      }
    }
    if (is_light) {
      warpgroup_wait<0>();
      end_sums(true);
    }
  }

  template <class Matrix, class Multiply>
  static FW_INLINE void start_sums(const Weights& weights, BoxDescriptor matrix,
                                   Multiply multiply) {
    warpgroup_arrive();
#pragma unroll
    for (int i = 0; i < block_columns / 16; ++i)
      multiply(weights.pairs + 4 * i, matrix.describe<false, Matrix::box_bytes>(i));
    warpgroup_commit_batch();
  }

  const Arguments& arguments_;
  const u32 warp_;
  const SoftmaxScale scale_;
  u32 count_ = 0;
};
