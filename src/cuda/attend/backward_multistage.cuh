// A pass of attention's backward kernel on any GPU, and in wide floats on Hopper.
//
// A block of threads takes one tile, and each of its warps 16 rows. With two stages, they load the
// next block of columns while they multiply this one.

constexpr int warps = threads / 32;

struct Shared {
  Matrices<tile_rows> rows;
  Matrices<block_columns> columns[stages];
};
static_assert(sizeof(Shared) <= shared_bytes);
extern __shared__ Shared shared[];

struct Statistics {
  const Arguments& arguments;
  const BlockGradients& block;

  FW_INLINE bool has_shift() const { return true; }

  template <class Code>
  FW_INLINE Sums<2> of(int half, int pair) const {
    return {sum_of(evaluate<Code>(arguments, block.position_of<Code>(pair, 2 * half))),
            sum_of(evaluate<Code>(arguments, block.position_of<Code>(pair, 2 * half + 1)))};
  }
};

class WarpTile {
 public:
  FW_INLINE explicit WarpTile(const Arguments& arguments)
      : arguments_(arguments), tile_(tile_at(arguments, blockIdx.x - first_block(arguments))) {}

  FW_INLINE void run() {
    BlockCursor cursor(arguments_, tile_);
    Block block, next;
    bool has_next = cursor.take(next);
    if (has_next)
      load<RowHeadCode, RowValueCode>(shared->rows, row_count(arguments_), [&](int i) {
        return tile_.at(tile_.head, tile_.first_row + i, 0);
      });
    if (has_next) load_columns(next, 0);
#pragma unroll 1
    for (u32 count = 0; has_next; ++count) {
      block = next;
      has_next = cursor.take(next);
      wait_for_loads();
      if constexpr (may_mask_values) {
        if (count == 0) shared->rows.make_factors_finite<owns_keys, threads>();
        shared->columns[count % stages].make_factors_finite<!owns_keys, threads>();
        __syncthreads();
      }
      if (stages > 1 && has_next) load_columns(next, count + 1);
      take(block, shared->columns[count % stages]);
      if (stages == 1) __syncthreads();
      if (stages == 1 && has_next) load_columns(next, 0);
    }
    if constexpr (has_head_sums) head_sums_.store(arguments_, tile_, first_row_);
    if constexpr (has_value_sums) value_sums_.store(arguments_, tile_, first_row_);
  }

 private:
  template <class HeadCode, class ValueCode, class Matrices, class At>
  FW_INLINE void load(Matrices& matrices, int count, At at) const {
    const auto row_at = [&](int i) { return Row{at(i), at(i).query + at(i).key < count}; };
    copy_rows<HeadCode, warps>(arguments_, matrices.heads, warp_, row_at);
    copy_rows<ValueCode, warps>(arguments_, matrices.values, warp_, row_at);
  }

  FW_INLINE void load_columns(const Block& block, u32 count) const {
    load<ColumnHeadCode, ColumnValueCode>(
        shared->columns[count % stages], column_count(arguments_),
        [&](int i) { return tile_.at(block.head, 0, block.first_column + i); });
  }

  FW_INLINE void take(const Block& block, const Matrices<block_columns>& columns) {
    BlockGradients gradients(arguments_, tile_, first_row_, block);
    const Statistics statistics{arguments_, gradients};
    const auto drop = [&](int half, int pair, Sum& first, Sum& second) {
      const auto word = [&](int lane) {
        return u32(evaluate<ColumnWordCode>(arguments_,
                                            gradients.position_of<ColumnWordCode>(pair, lane)));
      };
      if constexpr (has_dropout) dropout_.apply(half, {word(0), word(1)}, first, second);
    };
    Sum scores[score_count];
    Weights weights;
    multiply_keys(scores, shared->rows.heads, columns.heads, first_row_, 0, nullptr);
    gradients.weigh(scores, statistics, drop, scale_, weights);
    if constexpr (has_value_sums)
      multiply_values<padded_values>(value_sums_.sums, weights, columns.values, 0);
    if constexpr (has_head_sums) {
      Sum products[score_count];
      multiply_keys(products, shared->rows.values, columns.values, first_row_, 0, nullptr);
      gradients.differentiate(scores, products, statistics, drop, weights);
      gradients.store_for_scores();
      multiply_values<padded_head>(head_sums_.sums, weights, columns.heads, 0);
    }
  }

  const Arguments& arguments_;
  const Tile tile_;
  const u32 warp_ = warp_index(), first_row_ = 16 * warp_;
  const SoftmaxScale scale_{arguments_};
  const Dropout dropout_ = dropout_of(arguments_, tile_, first_row_);
  HeadSums head_sums_;
  ValueSums value_sums_;
};
