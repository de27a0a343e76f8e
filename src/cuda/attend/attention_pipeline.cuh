// The shared memory of attention's wgmma kernel, and the warps that keep it full.
//
// A scheduler lists the blocks of keys for all the tiles as one stream of steps. Every other warp
// follows that stream, so the end of a tile leaves no gap in the pipeline.

struct alignas(16) Step {
  enum Flag : u32 {
    exists = 1,
    is_partial = 2,
    needs_mask = 4,
    starts_chunk = 8,
    starts_tile = 16,
    ends_tile = 32,
  };

  u32 flags;
  int first_key;
  Tile tile;

  FW_INLINE bool has(u32 flag) const { return (flags & flag) != 0; }
  FW_INLINE Block block() const { return {first_key, has(is_partial), has(needs_mask)}; }
};

constexpr int consumer_warps = 4 * row_groups, cleaner_warps = may_mask_values ? 2 : 0;
/// Half the loaders take the queries and keys, and half the values.
constexpr int team_warps = 2 * loader_warpgroups;
constexpr u32 step_slots = 8;

template <class Code>
constexpr bool uses_tma = Code::route == Route::tma;
template <class Code>
constexpr int writers_of = uses_tma<Code> ? 1 : 32 * team_warps;

struct Shared {
  QueryMatrix queries[row_groups];
  KeyMatrix keys[stages];
  ValueMatrix values[stages];
  Ring<1> query_rings[row_groups];
  Ring<stages> key_ring, value_ring;
  Ring<step_slots> step_ring;
  Step steps[step_slots];
  Barrier cleaned[stages];
  alignas(2) bool has_cleared[stages][2];

  FW_INLINE void initialize() {
#pragma unroll
    for (Ring<1>& ring : query_rings) ring.initialize(writers_of<QueryCode>, 4);
    key_ring.initialize(writers_of<KeyCode>, consumer_warps);
    value_ring.initialize(writers_of<ValueCode>, consumer_warps);
    step_ring.initialize(1, consumer_warps + 1 + cleaner_warps + 2 * team_warps);
    if (may_mask_values && threadIdx.x < stages) cleaned[threadIdx.x].initialize(cleaner_warps);
  }

  FW_INLINE const Step& wait_for_step(u32 count) {
    step_ring.wait(count);
    return steps[count % step_slots];
  }

  FW_INLINE void release_step(u32 count) {
    __syncwarp();
    step_ring.release(count);
  }

  /// A whole warp calls `visit(step, count)` for each step.
  template <class Visit>
  FW_INLINE void follow_steps(Visit visit) {
#pragma unroll 1
    for (u32 count = 0;; ++count) {
      const Step& step = wait_for_step(count);
      if (!step.has(Step::exists)) return;
      visit(step, count);
      release_step(count);
    }
  }
};

class Scheduler {
 public:
  FW_INLINE Scheduler(const Arguments& arguments, Shared& shared)
      : arguments_(arguments), shared_(shared) {}

  FW_INLINE void run() {
#pragma unroll 1
    for (u32 wave = 0, tile = blockIdx.x; tile < u32(arguments_.tiles); tile = claim_tile(++wave))
      list_blocks(work_at(arguments_, tile));
    send({Step::starts_chunk});
  }

 private:
  /// Where tiles differ in cost, a block takes the next when it is ready for one.
  FW_INLINE u32 claim_tile(u32 wave) const {
    if (arguments_.claims_tiles == 0) return tile_in_wave(wave);
    u32 claimed = 0;
    if (threadIdx.x % 32 == 0) claimed = atomicAdd(reinterpret_cast<u32*>(arguments_.workspace), 1);
    return gridDim.x + shuffle(0, claimed);
  }

  FW_INLINE void list_blocks(const Work& work) {
    BlockCursor cursor(arguments_, work);
    Block block, next;
    if (!cursor.take_first(block)) return skip_chunk(arguments_, work);
#pragma unroll 1
    for (u32 starts = Step::starts_tile | Step::starts_chunk;; block = next) {
      const bool has_next = cursor.take_next(next);
      send({Step::exists | starts | (has_next ? 0 : Step::ends_tile) |
                (block.is_partial ? Step::is_partial : 0) |
                (block.needs_mask ? Step::needs_mask : 0),
            block.first_key, work.tile});
      if (!has_next) return;
      starts = are_in_one_chunk(block, next) ? 0 : Step::starts_chunk;
    }
  }

  FW_INLINE void send(const Step& step) {
    Barrier& full = shared_.step_ring.acquire(count_);
    if (threadIdx.x % 32 == 0) shared_.steps[count_ % step_slots] = step, full.arrive();
    __syncwarp();
    ++count_;
  }

  const Arguments& arguments_;
  Shared& shared_;
  u32 count_ = 0;
};

template <class Code, class Matrix>
FW_INLINE void copy_by_tma(const TensorMap& map, Matrix& matrix, Barrier& full, const Tile& tile,
                           int head, int row, int rows) {
  if (!elect_one_sync()) return;
  full.arrive_and_expect(Matrix::boxes * rows * Box::line_bytes);
  copy_boxes<Code>(map, matrix, 0, {tile.batch, tile.key_head, head, row}, full);
}

FW_INLINE void run_tma(const Arguments& arguments, const TensorMaps& maps, Shared& shared) {
  u32 tiles = 0;
  shared.follow_steps([&](const Step& step, u32 count) {
    if constexpr (uses_tma<KeyCode>) {
      copy_by_tma<KeyCode>(maps.keys, shared.keys[count % stages], shared.key_ring.acquire(count),
                           step.tile, 0, step.first_key, block_keys);
    }
    if (uses_tma<QueryCode> && step.has(Step::starts_tile)) {
#pragma unroll 1
      for (int group = 0; group < row_groups; ++group) {
        copy_by_tma<QueryCode>(maps.queries, shared.queries[group],
                               shared.query_rings[group].acquire(tiles), step.tile,
                               step.tile.first_head, step.tile.first_query + group * group_queries,
                               packed_heads * min(group_queries, int(arguments.queries.value)));
      }
      ++tiles;
    }
    if constexpr (uses_tma<ValueCode>) {
      copy_by_tma<ValueCode>(maps.values, shared.values[count % stages],
                             shared.value_ring.acquire(count), step.tile, 0, step.first_key,
                             block_keys);
    }
  });
}

/// The readers then fence for the tensor cores.
template <class Code>
FW_INLINE void arrive_when_loaded(Barrier& full) {
  if (Code::route == Route::computed) return full.arrive();
  arrive_after_copies(full);
}

template <class Code, class Matrix>
FW_INLINE void load_stage(const Arguments& arguments, Matrix* matrices, Ring<stages>& ring,
                          const Step& step, u32 count, u32 warp) {
  if constexpr (!uses_tma<Code>) {
    Barrier& full = ring.acquire(count);
    load_block<Code, team_warps>(arguments, matrices[count % stages], warp, step.tile,
                                 step.first_key);
    arrive_when_loaded<Code>(full);
  }
}

FW_INLINE void run_loader(const Arguments& arguments, Shared& shared, u32 warp) {
  u32 tiles = 0;
  shared.follow_steps([&](const Step& step, u32 count) {
    if (warp >= team_warps) {
      return load_stage<ValueCode>(arguments, shared.values, shared.value_ring, step, count,
                                   warp - team_warps);
    }
    load_stage<KeyCode>(arguments, shared.keys, shared.key_ring, step, count, warp);
    if constexpr (!uses_tma<QueryCode>) {
      if (!step.has(Step::starts_tile)) return;
#pragma unroll 1
      for (int group = 0; group < row_groups; ++group) {
        Barrier& full = shared.query_rings[group].acquire(tiles);
        load_queries<team_warps>(arguments, shared.queries[group], warp, step.tile, group);
        arrive_when_loaded<QueryCode>(full);
      }
      ++tiles;
    }
  });
  // A copy must not outlive its thread.
  asm volatile("cp.async.wait_all;" ::: "memory");
}

/// See masked_values.cuh.
FW_INLINE void run_cleaner(Shared& shared, u32 warp) {
  shared.follow_steps([&](const Step& step, u32 count) {
    const u32 slot = count % stages;
    shared.value_ring.wait(count);
    bool has_cleared = false;
    if (step.has(Step::is_partial)) {
      has_cleared = clear_nonfinite_values<64>(shared.values[slot], 32 * warp + threadIdx.x % 32,
                                               step.tile.length - step.first_key);
      fence_for_async_proxy();
    }
    __syncwarp();
    has_cleared = __any_sync(~0U, has_cleared);
    if (threadIdx.x % 32 != 0) return;
    shared.has_cleared[slot][warp] = has_cleared;
    shared.cleaned[slot].arrive();
  });
}
