// Attention on Hopper: a persistent, warp-specialized kernel.
//
// Each consumer warpgroup has 64 rows. In one turn it starts the scores of a block of keys, and the
// product of the block before with its values. It works on the scores while that product runs, and
// while the other consumers take their turns on the tensor cores. If the score function takes far
// longer than the products, the turns are for that instead.

static_assert(sizeof(Shared) + (has_shared_totals ? consumer_warps * sizeof(TotalsBuffer) : 0) <=
              shared_bytes);

class Consumer {
 public:
  FW_INLINE Consumer(const Arguments& arguments, Shared& shared, u32 warp)
      : arguments_(arguments),
        shared_(shared),
        warp_(warp),
        scale_(arguments),
        totals_(arguments, TotalsBuffer::of_warp(arguments, &shared + 1, warp, consumer_warps),
                16 * warp, 0) {}

  /// The first turn has no weights and the last no keys. Both multiply what they find and drop it,
  /// since a branch around `wgmma` would make the assembler wait for each one.
  FW_INLINE void run() {
    const u32 group = warp_ / 4;
    if (group == row_groups - 1) pass_turn(group);
    u32 flags = shared_.wait_for_step(0).flags, before = Step::starts_chunk;
#pragma unroll 1
    for (u32 count = 0;; ++count) {
      const bool has_keys = (flags & Step::exists) != 0, has_values = (before & Step::exists) != 0;
      if ((flags & Step::starts_tile) != 0) shared_.query_rings[group].wait(tiles_);
      shared_.key_ring.wait(has_keys ? count : count - 1);
      if (!uses_tma<QueryCode> || !uses_tma<KeyCode>) fence_for_async_proxy();

      Sum scores[score_count];
      if (!has_costly_score) wait_for_turn(group);
      start_scores(scores, count);
      if (has_values) wait_for_values(count - 1);
      start_outputs(count - 1, (before & Step::starts_chunk) == 0);
      if (!has_costly_score) pass_turn(group);

      const Step& step = shared_.steps[count % step_slots];
      const Block block{step.first_key, (flags & Step::is_partial) != 0,
                        (flags & Step::needs_mask) != 0};
      const BlockScores block_scores(arguments_, step.tile, 16 * warp_, block);
      const bool has_cleared =
          may_mask_values && has_values &&
          *reinterpret_cast<const u16*>(shared_.has_cleared[(count - 1) % stages]) != 0;
      const bool starts_chunk = (flags & Step::starts_chunk) != 0;
      RowWeights chunk[2];
      if (__builtin_expect(starts_chunk, false)) softmax_.end_chunk(chunk);
      const u32 next = shared_.wait_for_step(has_keys ? count + 1 : count).flags;

      warpgroup_wait<1>();
      fence_operands<score_count>(scores);
      shared_.key_ring.release(count);
      const bool ends_tile = (flags & Step::ends_tile) != 0;
      shared_.query_rings[group].release(tiles_, ends_tile);
      tiles_ += ends_tile;
      if (!overlaps_products) end_outputs(count - 1, has_values);

      Rescaling rescaling;
      PackedWeights weights;
      if (has_keys) {
        if (has_costly_score) wait_for_turn(group);
        block_scores.finish(scores, scale_.factor);
        if (has_costly_score) pass_turn(group);
        rescaling = softmax_.take_block(scores, scale_.rate, [&](int i, Sum first, Sum second) {
          block_scores.set_kept(weights, i, first, second);
        });
      }
      if (overlaps_products) end_outputs(count - 1, has_values);
      memcpy(weights_, weights.pairs, sizeof weights);

      if (__builtin_expect(starts_chunk || has_cleared || rescaling.is_needed, false)) {
        const Step& earlier = shared_.steps[(count - 1) % step_slots];
        if (has_cleared)
          restore_nonfinite_values(arguments_, earlier.tile, 16 * warp_, 0, earlier.block(),
                                   outputs_);
        if (!starts_chunk) {
          rescaling.apply(outputs_);
        } else if (has_values) {
          totals_.add_chunk(earlier.tile, earlier.first_key, outputs_, chunk, scale_.rate);
          if ((before & Step::ends_tile) != 0) totals_.end_tile(earlier.tile, scale_.unit);
        }
        if (!has_keys) return;
        __syncwarp();
      }
      shared_.step_ring.release(count - 1, has_values);
      before = flags;
      flags = next;
    }
  }

 private:
  FW_INLINE void start_scores(Sum* scores, u32 count) const {
    const auto queries =
        BoxDescriptor::of(shared_.queries->bytes).after(warp_ / 4, sizeof(QueryMatrix));
    const auto keys =
        BoxDescriptor::of(shared_.keys->bytes).after(count % stages, sizeof(KeyMatrix));
    start_products<QueryMatrix, KeyMatrix>(
        queries, keys, [&](u64 a, u64 b, bool adds) { wgmma(scores, a, b, adds); });
  }

  FW_INLINE void wait_for_values(u32 count) const {
    if (may_mask_values) shared_.cleaned[count % stages].wait_for_phase(count / stages);
    if (!may_mask_values) shared_.value_ring.wait(count);
    if (!uses_tma<ValueCode>) fence_for_async_proxy();
  }

  FW_INLINE void start_outputs(u32 count, bool accumulates) {
    const auto values =
        BoxDescriptor::of(shared_.values->bytes).after(count % stages, sizeof(ValueMatrix));
    warpgroup_arrive();
#pragma unroll
    for (int i = 0; i < block_keys / 16; ++i) {
      wgmma(outputs_, weights_ + 4 * i, values.describe<false, ValueMatrix::box_bytes>(i),
            accumulates || i > 0);
    }
    warpgroup_commit_batch();
  }

  FW_INLINE void end_outputs(u32 count, bool has_values) {
    warpgroup_wait<0>();
    fence_operands<output_count>(outputs_);
    fence_operands<score_count / 2>(weights_);
    shared_.value_ring.release(count, has_values);
  }

  const Arguments& arguments_;
  Shared& shared_;
  const u32 warp_;
  const SoftmaxScale scale_;
  u32 tiles_ = 0;
  OnlineSoftmax softmax_;
  WarpTotals totals_;
  u32 weights_[score_count / 2] = {};
  Sum outputs_[output_count] = {};
};

extern "C" __global__ void __launch_bounds__(threads, 1)
    kernel(const __grid_constant__ Arguments arguments, const __grid_constant__ TensorMaps maps) {
  if (is_split && Task(arguments.task) == Task::finish_split) return finish_split(arguments);
  if (Task(arguments.task) == Task::reset_counter) {
    grid_dependency_sync();
    *reinterpret_cast<u32*>(arguments.workspace) = 0;
    return;
  }
  extern __shared__ Shared shared[];
  shared->initialize();
  if (threadIdx.x == 32) {
    if (uses_tma<QueryCode>) maps.queries.prefetch();
    if (uses_tma<KeyCode>) maps.keys.prefetch();
    if (uses_tma<ValueCode>) maps.values.prefetch();
  }
  __syncthreads();
  grid_dependency_sync();

  const u32 warp = warp_index();
  if (warp < 4) {
    set_registers<launch_registers, producer_registers>();
    if (warp == 0) Scheduler(arguments, *shared).run();
    if (warp == 1) run_tma(arguments, maps, *shared);
    if (warp >= 2 && may_mask_values) run_cleaner(*shared, warp - 2);
  } else if (loader_warpgroups == 0 || warp < 4 + consumer_warps) {
    set_registers<launch_registers, consumer_registers>();
    Consumer(arguments, *shared, warp - 4).run();
  } else {
    set_registers<launch_registers, loader_registers>();
    run_loader(arguments, *shared, warp - 4 - consumer_warps);
  }
}
