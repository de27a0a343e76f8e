// Attention on any GPU, and in wide floats on Hopper.
//
// A block of threads takes a tile at a time. Each warp has 16 of its rows, and one of
// `column_parts` parts of the values' columns. All of them load a block's values while they
// multiply its keys, and the next keys while they multiply the values.

constexpr int warps = threads / 32;

struct Buffers {
  KeyMatrix keys;
  ValueMatrix values;
};

/// For a chip that has no room for both.
union OneBuffer {
  KeyMatrix keys;
  ValueMatrix values;
};

struct Shared {
  QueryMatrix queries;
  Conditional<(stages > 1), Buffers, OneBuffer>::Type block;
};

constexpr int totals_bytes = has_shared_totals ? warps * sizeof(TotalsBuffer) : 0;
static_assert(sizeof(Shared) + totals_bytes + exchange_bytes <= shared_bytes);

class WarpTile {
 public:
  FW_INLINE WarpTile(const Arguments& arguments, Shared& shared)
      : arguments_(arguments),
        shared_(shared),
        scale_(arguments),
        totals_(arguments, TotalsBuffer::of_warp(arguments, &shared + 1, warp_, warps), first_row_,
                first_column_) {}

  FW_INLINE void run(const Work& work) {
    const Tile& tile = work.tile;
    BlockCursor cursor(arguments_, work);
    Block block, next;
    if (!cursor.take_first(block)) return warp_ == 0 ? skip_chunk(arguments_, work) : void();
    load_queries<warps>(arguments_, shared_.queries, warp_, tile, 0);
    load_keys(tile, block);
#pragma unroll 1
    for (bool has_next = true; has_next; block = next) {
      has_next = cursor.take_next(next);
      Weights weights;
      take_keys(tile, block, weights);
      if (stages > 1 && has_next) load_keys(tile, next);
      take_values(tile, block, weights);
      if (stages == 1) __syncthreads();
      if (stages == 1 && has_next) load_keys(tile, next);
      if (!has_next || !are_in_one_chunk(block, next)) end_chunk(tile, block);
    }
    totals_.end_tile(tile, scale_.unit);
  }

 private:
  FW_INLINE void load_keys(const Tile& tile, const Block& block) {
    load_block<KeyCode, warps>(arguments_, shared_.block.keys, warp_, tile, block.first_key);
  }

  FW_INLINE void load_values(const Tile& tile, const Block& block) {
    load_block<ValueCode, warps>(arguments_, shared_.block.values, warp_, tile, block.first_key);
  }

  /// It ends once the values have arrived.
  FW_INLINE void take_keys(const Tile& tile, const Block& block, Weights& weights) {
    wait_for_loads();
    if (stages > 1) load_values(tile, block);
    const BlockScores block_scores(arguments_, tile, first_row_, block);
    Sum scores[score_count];
    multiply_keys(
        scores, shared_.queries, shared_.block.keys, first_row_, warp_ % column_parts,
        reinterpret_cast<Exchange*>(reinterpret_cast<char*>(&shared_ + 1) + totals_bytes));
    if (stages == 1) __syncthreads(), load_values(tile, block);
    block_scores.finish(scores, scale_.factor);
    const auto take = [&](int i, Sum first, Sum second) {
      block_scores.set_kept(weights, i, first, second);
    };
    softmax_.take_block(scores, scale_.rate, take).apply(outputs_);
    wait_for_loads();
  }

  FW_INLINE void take_values(const Tile& tile, const Block& block, const Weights& weights) {
    ValueMatrix& values = shared_.block.values;
    const bool has_cleared = may_mask_values && block.is_partial &&
                             __syncthreads_or(clear_nonfinite_values<threads>(
                                 values, threadIdx.x, tile.length - block.first_key)) != 0;
    multiply_values<warp_columns>(outputs_, weights, values, first_column_);
    if (__builtin_expect(has_cleared, false))
      restore_nonfinite_values(arguments_, tile, first_row_, first_column_, block, outputs_);
  }

  FW_INLINE void end_chunk(const Tile& tile, const Block& block) {
    RowWeights chunk[2];
    softmax_.end_chunk(chunk);
    totals_.add_chunk(tile, block.first_key, outputs_, chunk, scale_.rate);
#pragma unroll
    for (Sum& output : outputs_) output = 0;
  }

  const Arguments& arguments_;
  Shared& shared_;
  const u32 warp_ = warp_index();
  const u32 first_row_ = warp_ / column_parts * 16;
  const u32 first_column_ = warp_ % column_parts * warp_columns;
  const SoftmaxScale scale_;
  OnlineSoftmax softmax_;
  WarpTotals totals_;
  Sum outputs_[output_count] = {};
};

extern "C" __global__ void __launch_bounds__(threads)
    kernel(const __grid_constant__ Arguments arguments) {
  if (is_split && Task(arguments.task) == Task::finish_split) return finish_split(arguments);
  extern __shared__ Shared shared[];
  grid_dependency_sync();
  WarpTile warp(arguments, *shared);
#pragma unroll 1
  for (u32 wave = 0; tile_in_wave(wave) < u32(arguments.tiles); ++wave)
    warp.run(work_at(arguments, tile_in_wave(wave)));
}
