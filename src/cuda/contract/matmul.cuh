// The skeleton for a matrix product on Hopper: a persistent, warp-specialized kernel.
//
//   The producer, one thread, keeps a pipeline of stages in shared memory full of A and B, by TMA.
//   The consumers, `mma_warpgroups` of them, accumulate a tile with wgmma.
//   `epilogue_warpgroups` more run the epilogue on its subtiles, while the next tile accumulates.
//
// A warp that holds a tile's accumulators has too few registers left to hide an epilogue's
// latencies. But the widest tile leaves no registers for epilogue warps, so there the consumers run
// the epilogue too. The blocks of a cluster have tiles one below the other, and each multicasts its
// part of B to all.

constexpr int mma_warps = 4 * mma_warpgroups, epilogue_warps = 4 * epilogue_warpgroups;
constexpr int tile_k = Box::line_bytes / element_bytes;
constexpr int a_boxes = tile_rows / Box::lines, b_boxes = tile_columns / Box::lines;

// A consumer's rows take `mmas` instructions. Each of its warps gets a subtile's height of each.
constexpr int mma_rows = 64, mmas = tile_rows / mma_rows / mma_warpgroups;
constexpr int subtiles_across = tile_columns / Subtile::columns;
constexpr int subtiles_per_warp = mmas * subtiles_across;
constexpr int accumulators_per_thread = subtiles_per_warp * Subtile::accumulators_per_thread;
/// An MMA warp passes its subtiles to this many epilogue warps in turn, through buffers in shared
/// memory.
constexpr int epilogue_warps_per_mma_warp =
    epilogue_warpgroups == 0 ? 1 : epilogue_warpgroups / mma_warpgroups;
constexpr int subtile_buffers = epilogue_warpgroups == 0 ? 1 : subtiles_per_warp;
static_assert(epilogue_warps_per_mma_warp <= subtile_buffers,
              "A barrier cannot tell a phase from the one before last.");

struct Stage {
  Box a[a_boxes];
  Box b[b_boxes];
};

struct Shared {
  Stage pipeline[stages];
  Subtile subtiles[mma_warps][subtile_buffers];
  Barrier full[stages];
  Barrier empty[stages];
};
static_assert(sizeof(Shared) <= shared_bytes);

/// A position in the pipeline of stages.
struct PipelineState {
  u32 slot = 0, phase = 0;

  FW_INLINE void advance() {
    if (++slot == stages) slot = 0, ++phase;
  }
};

/// Tiles are rasterized in bands of rows. They go down a band before they go across, so that those
/// in flight share much of what they read.
FW_INLINE Coord origin_of_tile(const Arguments& arguments, u32 tile) {
  Index batch = tile;
  Index band = divmod(batch, arguments.batch_tiles);
  Index column = divmod(band, arguments.band_tiles);
  const Index in_band =
      divmod(column, arguments.band_heights[band == Index(arguments.whole_bands)]);
  const u32 row = band * Index(arguments.band_heights[0].value) + in_band;
  return {u32(batch), (row * cluster_blocks + rank_in_cluster()) * tile_rows,
          u32(column) * tile_columns};
}

/// The tile that this block takes in a wave.
FW_INLINE u32 tile_at(u32 wave) {
  return blockIdx.x / cluster_blocks + wave * (gridDim.x / cluster_blocks);
}

/// K-major boxes follow one another in the operand, so one copy brings them all.
template <int count, bool is_k_major, bool to_cluster>
FW_INLINE void load_boxes(const TensorMap& map, Box* boxes, u32 batch, u32 first, u32 k,
                          Barrier& barrier) {
  if constexpr (is_k_major) {
    map.copy<to_cluster>(boxes, k, first, batch, barrier);
  } else {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      map.copy<to_cluster>(boxes + i, first + i * Box::lines, k, batch, barrier);
    }
  }
}

FW_INLINE void produce(const Arguments& arguments, const TensorMap& a, const TensorMap& b,
                       Shared& shared) {
  constexpr int own_boxes = b_boxes / cluster_blocks;
  const u32 first_box = rank_in_cluster() * own_boxes;
  PipelineState state;
  const auto wait_until_empty = [&] { shared.empty[state.slot].wait_for_phase(state.phase - 1); };

  for (u32 wave = 0; tile_at(wave) < u32(arguments.tiles); ++wave) {
    const Coord origin = origin_of_tile(arguments, tile_at(wave));
    for (u32 step = 0; step < u32(arguments.k_tiles); ++step, state.advance()) {
      Stage& stage = shared.pipeline[state.slot];
      Barrier& full = shared.full[state.slot];
      wait_until_empty();
      full.arrive_and_expect(sizeof(Stage));
      load_boxes<a_boxes, a_is_k_major, false>(
          a, stage.a, origin.batch * u32(arguments.a_batch_step), origin.row, step * tile_k, full);
      load_boxes<own_boxes, b_is_k_major, (cluster_blocks > 1)>(
          b, stage.b + first_box, origin.batch * u32(arguments.b_batch_step),
          origin.column + first_box * Box::lines, step * tile_k, full);
    }
  }
  // The block must outlive the other blocks' arrivals at its barriers.
  for (int i = 0; cluster_blocks > 1 && i < stages; ++i, state.advance()) wait_until_empty();
}

/// Starts adding a stage's products to `accumulators`, or with `is_first` replacing them.
FW_INLINE void mma_stage(Accumulator* accumulators, BoxDescriptor a, BoxDescriptor b,
                         bool is_first) {
  warpgroup_arrive();
#pragma unroll
  for (int slice = 0; slice < Box::slices; ++slice) {
#pragma unroll
    for (int mma = 0; mma < mmas; ++mma) {
      wgmma(accumulators + mma * accumulators_per_thread / mmas,
            (a + mma).describe<a_is_k_major>(slice), b.describe<b_is_k_major>(slice),
            slice > 0 || !is_first);
    }
  }
  warpgroup_commit_batch();
}

FW_INLINE void wait_for_accumulators(Accumulator* accumulators) {
  warpgroup_wait<0>();
#pragma unroll
  for (int i = 0; i < accumulators_per_thread; ++i) warpgroup_fence_operand(accumulators[i]);
}

/// A consumer's loop over K. The tensor cores queue few instructions, so any other between two
/// stages can leave them idle.
class Mainloop {
 public:
  FW_INLINE Mainloop(const Arguments& arguments, Shared& shared, u32 warp)
      : k_tiles_(arguments.k_tiles),
        full_(shared.full),
        empty_{opaque(cluster_address(shared.empty, threadIdx.x % cluster_blocks))},
        releases_(opaque(threadIdx.x % 32 < cluster_blocks)),
        a_(opaque(BoxDescriptor::of(shared.pipeline->a[warp / 4 * mmas]))),
        b_(opaque(BoxDescriptor::of(shared.pipeline->b[0]))) {}

  FW_INLINE void run_tile(Accumulator* accumulators) {
#pragma unroll
    for (int i = 0; promotes && i < accumulators_per_thread; ++i) accumulators[i] = 0;

    u32 step = 0, last_slot = 0;
#pragma unroll 1
    do {
      const u32 slot = state_.slot, boxes = slot * (a_boxes + b_boxes);
      full_[slot].wait_for_phase(state_.phase);
      state_.advance();
      if constexpr (promotes) {
        // The tensor cores accumulate 8-bit floats with too few bits for a long K.
        Accumulator partial[accumulators_per_thread];
        mma_stage(partial, a_ + boxes, b_ + boxes, true);
        wait_for_accumulators(partial);
        empty_.arrive(slot, releases_);
#pragma unroll
        for (int i = 0; i < accumulators_per_thread; ++i) accumulators[i] += partial[i];
      } else {
        mma_stage(accumulators, a_ + boxes, b_ + boxes, step == 0);
        warpgroup_wait<1>();
        empty_.arrive(last_slot, releases_ && step > 0);
      }
      last_slot = slot;
    } while (++step < k_tiles_);
    if constexpr (!promotes) {
      wait_for_accumulators(accumulators);
      empty_.arrive(last_slot, releases_);
    }
  }

 private:
  /// Through a shuffle, so that the compiler does not work it out again at every stage.
  static FW_INLINE u32 opaque(u32 value) { return shuffle(threadIdx.x % 32, value); }
  static FW_INLINE BoxDescriptor opaque(BoxDescriptor box) { return {shuffle(0, box.start)}; }

  const u32 k_tiles_;
  Barrier* const full_;
  /// The first threads each release the stages of one block of the cluster.
  const RemoteBarriers empty_;
  const bool releases_;
  const BoxDescriptor a_, b_;
  PipelineState state_;
};

/// Runs the epilogue on its share of an MMA warp's subtiles, which are numbered through all the
/// tiles.
class EpilogueWarp {
 public:
  FW_INLINE EpilogueWarp(const Arguments& arguments, Shared& shared, u32 mma_warp, u32 first)
      : arguments_(arguments),
        subtiles_(shared.subtiles[mma_warp]),
        mma_warp_(mma_warp),
        number_(first),
        epilogue_(arguments, origin_of(first)) {}

  FW_INLINE bool has_more() const { return tile_of(number_) < u32(arguments_.tiles); }

  FW_INLINE void run_subtile() {
    Subtile& subtile = subtiles_[number_ % subtile_buffers];
    const Coord next_origin = take_next_origin();
    subtile.wait_until_full(number_ / subtile_buffers);
    epilogue_.run(subtile, next_origin);
    number_ += epilogue_warps_per_mma_warp;
  }

 private:
  static FW_INLINE u32 tile_of(u32 number) { return tile_at(number / subtiles_per_warp); }

  /// Finding an origin takes divisions, so the warp finds 32 at a time, one in each thread.
  FW_INLINE Coord take_next_origin() {
    const u32 owner = origins_taken_++ % 32;
    if (owner == 0)
      origins_ = origin_of(number_ + (threadIdx.x % 32 + 1) * epilogue_warps_per_mma_warp);
    return {shuffle(owner, origins_.batch), shuffle(owner, origins_.row),
            shuffle(owner, origins_.column)};
  }

  /// After its last subtile a warp loads one more round, and leaves it unused.
  FW_INLINE Coord origin_of(u32 number) const {
    const u32 i = number % subtiles_per_warp, mma = mma_warp_ / 4 * mmas + i / subtiles_across;
    Coord origin = origin_of_tile(arguments_, min(tile_of(number), u32(arguments_.tiles) - 1));
    origin.row += mma * mma_rows + mma_warp_ % 4 * Subtile::rows;
    origin.column += i % subtiles_across * Subtile::columns;
    return origin;
  }

  const Arguments& arguments_;
  Subtile* const subtiles_;
  const u32 mma_warp_;
  u32 number_, origins_taken_ = 0;
  Coord origins_ = {};
  Epilogue<OperandIds> epilogue_;
};

FW_INLINE void consume(const Arguments& arguments, Shared& shared, u32 warp) {
  Mainloop mainloop(arguments, shared, warp);
  for (u32 wave = 0; tile_at(wave) < u32(arguments.tiles); ++wave) {
    Accumulator accumulators[accumulators_per_thread];
    mainloop.run_tile(accumulators);
#pragma unroll
    for (int i = 0; i < subtile_buffers; ++i) {
      shared.subtiles[warp][i].write(accumulators + i * Subtile::accumulators_per_thread, wave);
    }
  }
}

FW_INLINE void consume_with_epilogue(const Arguments& arguments, Shared& shared, u32 warp) {
  Mainloop mainloop(arguments, shared, warp);
  EpilogueWarp epilogue(arguments, shared, warp, 0);
  for (u32 wave = 0; epilogue.has_more(); ++wave) {
    Accumulator accumulators[accumulators_per_thread];
    mainloop.run_tile(accumulators);
#pragma unroll 1
    for (int next = 0; next < subtiles_per_warp; ++next) {
      // Registers have no addresses, so each subtile has its own copy of the code that writes it.
#pragma unroll
      for (int i = 0; i < subtiles_per_warp; ++i) {
        if (i != next) continue;
        shared.subtiles[warp][0].write(accumulators + i * Subtile::accumulators_per_thread,
                                       wave * subtiles_per_warp + i);
      }
      epilogue.run_subtile();
    }
  }
}

// The registers of a thread, which its warpgroup can trade with the others.
constexpr int warpgroups = mma_warpgroups + epilogue_warpgroups + 1;
constexpr int launch_registers = 512 / warpgroups / 8 * 8;
constexpr int producer_registers = 32;
constexpr int mma_registers =
    epilogue_warpgroups == 0 ? 232 : (promotes ? 2 : 1) * accumulators_per_thread + 32;
constexpr int spare_registers =
    warpgroups * launch_registers - producer_registers - mma_warpgroups * mma_registers;
constexpr int epilogue_registers =
    epilogue_warpgroups == 0 ? 0 : spare_registers / epilogue_warpgroups / 8 * 8;

extern "C" __global__ void __launch_bounds__(128 * warpgroups, 1)
    __cluster_dims__(cluster_blocks, 1, 1)
        kernel(const __grid_constant__ Arguments arguments, const __grid_constant__ TensorMap a,
               const __grid_constant__ TensorMap b) {
  extern __shared__ Shared shared[];
  const u32 thread = threadIdx.x;
  if (thread < stages) {
    shared->full[thread].initialize(1);
    shared->empty[thread].initialize(cluster_blocks * mma_warps);
  }
  if (thread < mma_warps * subtile_buffers) {
    shared->subtiles[thread / subtile_buffers][thread % subtile_buffers].initialize();
  }
  if (thread == 32) a.prefetch(), b.prefetch();
  __syncthreads();
  if (cluster_blocks > 1) arrive_in_cluster(), wait_for_cluster();
  grid_dependency_sync();

  const u32 warp = warp_index();
  if (warp >= mma_warps + epilogue_warps) {
    set_registers<launch_registers, producer_registers>();
    if (warp % 4 == 0 && elect_one_sync()) produce(arguments, a, b, *shared);
  } else if constexpr (epilogue_warpgroups == 0) {
    set_registers<launch_registers, mma_registers>();
    consume_with_epilogue(arguments, *shared, warp);
  } else if (warp >= epilogue_warps) {
    set_registers<launch_registers, mma_registers>();
    consume(arguments, *shared, warp - epilogue_warps);
  } else {
    set_registers<launch_registers, epilogue_registers>();
    EpilogueWarp epilogue(arguments, *shared, warp % mma_warps, warp / mma_warps);
    while (epilogue.has_more()) epilogue.run_subtile();
  }
}
