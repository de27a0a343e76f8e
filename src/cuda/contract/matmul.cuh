// The skeleton for a matrix product on Hopper. Blocks stay resident and take tile after tile, and
// their warps form an assembly line:
//
//   one thread     keeps a ring of stages in shared memory full of the factors;
//   `multipliers`  warpgroups sum a tile on the tensor cores, and hand it on in chunks;
//   `finishers`    warpgroups run the epilogue on those, while the next tile is summed.
//
// A warp that holds a tile's sums has too few registers left to hide an epilogue's latencies. But
// the widest tile leaves no room for finishers, so there the multipliers finish their own chunks.
// The blocks of a cluster have tiles one below the other, and each loads its part of the right
// factor for all.

constexpr int multiplier_warps = 4 * multipliers, finisher_warps = 4 * finishers;
constexpr int stage_depth = Box::line_bytes / factor_bytes;
constexpr int left_boxes = tile_rows / Box::lines, right_boxes = tile_columns / Box::lines;

// A multiplier takes slabs of the tile, and each of its warps a chunk's height of every slab.
constexpr int slab_rows = 64, slabs = tile_rows / slab_rows / multipliers;
constexpr int chunks_across = tile_columns / Chunk::columns;
constexpr int chunks_per_multiplier = slabs * chunks_across;
constexpr int sums_per_thread = chunks_per_multiplier * Chunk::sums_per_thread;
/// A multiplying warp deals its chunks to a team of so many warps, through a ring of mailboxes.
constexpr int team = finishers == 0 ? 1 : finishers / multipliers;
constexpr int mailboxes = finishers == 0 ? 1 : chunks_per_multiplier;
static_assert(team <= mailboxes, "A barrier cannot tell a phase from the one before last.");

struct Stage {
  Box left[left_boxes];
  Box right[right_boxes];
};

struct Shared {
  Stage ring[stages];
  Chunk chunks[multiplier_warps][mailboxes];
  Barrier full[stages];
  Barrier empty[stages];
};
static_assert(sizeof(Shared) <= shared_bytes);

/// A place in the ring.
struct Cursor {
  u32 slot = 0, lap = 0;

  FW_INLINE void advance() {
    if (++slot == stages) slot = 0, ++lap;
  }
};

/// Tiles go down a band before they go across, so that those in flight share much of what they
/// read.
FW_INLINE Place corner_of_tile(const Arguments& arguments, u32 tile) {
  Index batch = tile;
  Index band = arguments.batch_tiles.peel(batch);
  Index column = arguments.band_tiles.peel(band);
  const Index in_band = arguments.band_heights[band == Index(arguments.whole_bands)].peel(column);
  const u32 row = band * Index(arguments.band_heights[0].value) + in_band;
  return {u32(batch), (row * cluster_blocks + rank_in_cluster()) * tile_rows,
          u32(column) * tile_columns};
}

/// The tile that this block takes at a turn.
FW_INLINE u32 tile_at(u32 turn) {
  return blockIdx.x / cluster_blocks + turn * (gridDim.x / cluster_blocks);
}

/// Boxes whose lines run along the depth continue one another, so one copy brings them all.
template <int count, bool lines_run_along_depth, bool to_cluster>
FW_INLINE void load_boxes(const TensorMap& factor, Box* boxes, u32 batch, u32 first, u32 depth,
                          Barrier& landed) {
  if constexpr (lines_run_along_depth) {
    factor.copy<to_cluster>(boxes, depth, first, batch, landed);
  } else {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      factor.copy<to_cluster>(boxes + i, first + i * Box::lines, depth, batch, landed);
    }
  }
}

FW_INLINE void produce(const Arguments& arguments, const TensorMap& left, const TensorMap& right,
                       Shared& shared) {
  constexpr int own_boxes = right_boxes / cluster_blocks;
  const u32 first_box = rank_in_cluster() * own_boxes;
  Cursor cursor;
  const auto wait_for_room = [&] { shared.empty[cursor.slot].wait_for_phase(cursor.lap - 1); };

  for (u32 turn = 0; tile_at(turn) < u32(arguments.tiles); ++turn) {
    const Place corner = corner_of_tile(arguments, tile_at(turn));
    for (u32 step = 0; step < u32(arguments.depth_steps); ++step, cursor.advance()) {
      Stage& stage = shared.ring[cursor.slot];
      Barrier& full = shared.full[cursor.slot];
      wait_for_room();
      full.arrive_and_expect(sizeof(Stage));
      load_boxes<left_boxes, left_along_depth, false>(left, stage.left,
                                                      corner.batch * u32(arguments.batch_steps[0]),
                                                      corner.row, step * stage_depth, full);
      load_boxes<own_boxes, right_along_depth, (cluster_blocks > 1)>(
          right, stage.right + first_box, corner.batch * u32(arguments.batch_steps[1]),
          corner.column + first_box * Box::lines, step * stage_depth, full);
    }
  }
  // The block must outlive the other blocks' arrivals at its barriers.
  for (int i = 0; cluster_blocks > 1 && i < stages; ++i, cursor.advance()) wait_for_room();
}

/// Starts adding a stage's products to `sums`, or with `is_first` replacing them.
FW_INLINE void multiply_stage(Sum* sums, BoxName left, BoxName right, bool is_first) {
  begin_multiplies();
#pragma unroll
  for (int slice = 0; slice < Box::slices; ++slice) {
#pragma unroll
    for (int slab = 0; slab < slabs; ++slab) {
      multiply_add(sums + slab * sums_per_thread / slabs,
                   (left + slab).describe<left_along_depth>(slice),
                   right.describe<right_along_depth>(slice), slice > 0 || !is_first);
    }
  }
  end_multiplies();
}

FW_INLINE void wait_for_sums(Sum* sums) {
  wait_for_multiplies<0>();
#pragma unroll
  for (int i = 0; i < sums_per_thread; ++i) pin(sums[i]);
}

/// The tensor cores queue few instructions, so each one between two stages can leave them idle.
class Multiplier {
 public:
  FW_INLINE Multiplier(const Arguments& arguments, Shared& shared, u32 warp)
      : depth_steps_(arguments.depth_steps),
        full_(shared.full),
        empty_{kept(twin_address(shared.empty, threadIdx.x % cluster_blocks))},
        releases_(kept(threadIdx.x % 32 < cluster_blocks)),
        left_(kept(BoxName::of(shared.ring->left[warp / 4 * slabs]))),
        right_(kept(BoxName::of(shared.ring->right[0]))) {}

  FW_INLINE void sum_tile(Sum* sums) {
#pragma unroll
    for (int i = 0; promotes && i < sums_per_thread; ++i) sums[i] = 0;

    u32 step = 0, last_slot = 0;
#pragma unroll 1
    do {
      const u32 slot = cursor_.slot, boxes = slot * (left_boxes + right_boxes);
      full_[slot].wait_for_phase(cursor_.lap);
      cursor_.advance();
      if constexpr (promotes) {
        // The tensor cores keep too few bits of a sum of 8-bit floats to be left with a long one.
        Sum partial[sums_per_thread];
        multiply_stage(partial, left_ + boxes, right_ + boxes, true);
        wait_for_sums(partial);
        empty_.arrive(slot, releases_);
#pragma unroll
        for (int i = 0; i < sums_per_thread; ++i) sums[i] += partial[i];
      } else {
        multiply_stage(sums, left_ + boxes, right_ + boxes, step == 0);
        wait_for_multiplies<1>();
        empty_.arrive(last_slot, releases_ && step > 0);
      }
      last_slot = slot;
    } while (++step < depth_steps_);
    if constexpr (!promotes) {
      wait_for_sums(sums);
      empty_.arrive(last_slot, releases_);
    }
  }

 private:
  /// Through a shuffle, so that the compiler does not work it out again at every stage.
  static FW_INLINE u32 kept(u32 value) { return from_thread(threadIdx.x % 32, value); }
  static FW_INLINE BoxName kept(BoxName box) { return {from_thread(0, box.start)}; }

  const u32 depth_steps_;
  Barrier* const full_;
  /// The first threads each release the stages of one block of the cluster.
  const TwinBarriers empty_;
  const bool releases_;
  const BoxName left_, right_;
  Cursor cursor_;
};

/// Takes every `team`th chunk of a multiplying warp, whose chunks are numbered through all its
/// tiles.
class Finisher {
 public:
  FW_INLINE Finisher(const Arguments& arguments, Shared& shared, u32 multiplier, u32 first)
      : arguments_(arguments),
        chunks_(shared.chunks[multiplier]),
        multiplier_(multiplier),
        number_(first),
        epilogue_(arguments, corner_of(first)) {}

  FW_INLINE bool has_more() const { return tile_of(number_) < u32(arguments_.tiles); }

  FW_INLINE void finish_chunk() {
    Chunk& chunk = chunks_[number_ % mailboxes];
    const Place next_corner = take_next_corner();
    chunk.wait_until_written(number_ / mailboxes);
    epilogue_.run(chunk, next_corner);
    number_ += team;
  }

 private:
  static FW_INLINE u32 tile_of(u32 number) { return tile_at(number / chunks_per_multiplier); }

  /// Finding a corner takes divisions, so the warp finds 32 at a time, one in each thread.
  FW_INLINE Place take_next_corner() {
    const u32 owner = corners_taken_++ % 32;
    if (owner == 0) corners_ = corner_of(number_ + (threadIdx.x % 32 + 1) * team);
    return {from_thread(owner, corners_.batch), from_thread(owner, corners_.row),
            from_thread(owner, corners_.column)};
  }

  /// After its last chunk a warp loads one more round, and leaves it unused.
  FW_INLINE Place corner_of(u32 number) const {
    const u32 i = number % chunks_per_multiplier,
              slab = multiplier_ / 4 * slabs + i / chunks_across;
    Place corner = corner_of_tile(arguments_, min(tile_of(number), u32(arguments_.tiles) - 1));
    corner.row += slab * slab_rows + multiplier_ % 4 * Chunk::rows;
    corner.column += i % chunks_across * Chunk::columns;
    return corner;
  }

  const Arguments& arguments_;
  Chunk* const chunks_;
  const u32 multiplier_;
  u32 number_, corners_taken_ = 0;
  Place corners_ = {};
  Epilogue<OperandIds> epilogue_;
};

FW_INLINE void multiply(const Arguments& arguments, Shared& shared, u32 warp) {
  Multiplier multiplier(arguments, shared, warp);
  for (u32 turn = 0; tile_at(turn) < u32(arguments.tiles); ++turn) {
    Sum sums[sums_per_thread];
    multiplier.sum_tile(sums);
#pragma unroll
    for (int i = 0; i < mailboxes; ++i) {
      shared.chunks[warp][i].write(sums + i * Chunk::sums_per_thread, turn);
    }
  }
}

FW_INLINE void multiply_and_finish(const Arguments& arguments, Shared& shared, u32 warp) {
  Multiplier multiplier(arguments, shared, warp);
  Finisher finisher(arguments, shared, warp, 0);
  for (u32 turn = 0; finisher.has_more(); ++turn) {
    Sum sums[sums_per_thread];
    multiplier.sum_tile(sums);
#pragma unroll 1
    for (int next = 0; next < chunks_per_multiplier; ++next) {
      // Registers have no addresses, so each chunk has its own copy of the code that writes it.
#pragma unroll
      for (int i = 0; i < chunks_per_multiplier; ++i) {
        if (i != next) continue;
        shared.chunks[warp][0].write(sums + i * Chunk::sums_per_thread,
                                     turn * chunks_per_multiplier + i);
      }
      finisher.finish_chunk();
    }
  }
}

// The registers of a thread, which its warpgroup can trade with the others.
constexpr int warpgroups = multipliers + finishers + 1;
constexpr int launch_registers = 512 / warpgroups / 8 * 8;
constexpr int producer_registers = 32;
constexpr int multiplier_registers =
    finishers == 0 ? 232 : (promotes ? 2 : 1) * sums_per_thread + 32;
constexpr int spare_registers =
    warpgroups * launch_registers - producer_registers - multipliers * multiplier_registers;
constexpr int finisher_registers = finishers == 0 ? 0 : spare_registers / finishers / 8 * 8;

extern "C" __global__ void __launch_bounds__(128 * warpgroups, 1)
    __cluster_dims__(cluster_blocks, 1, 1)
        kernel(const __grid_constant__ Arguments arguments, const __grid_constant__ TensorMap left,
               const __grid_constant__ TensorMap right) {
  extern __shared__ Shared shared[];
  const u32 thread = threadIdx.x;
  if (thread < stages) {
    shared->full[thread].initialize(1);
    shared->empty[thread].initialize(cluster_blocks * multiplier_warps);
  }
  if (thread < multiplier_warps * mailboxes) {
    shared->chunks[thread / mailboxes][thread % mailboxes].initialize();
  }
  if (thread == 32) left.prefetch(), right.prefetch();
  __syncthreads();
  if (cluster_blocks > 1) arrive_in_cluster(), wait_for_cluster();
  wait_for_turn();

  const u32 warp = warp_number();
  if (warp >= multiplier_warps + finisher_warps) {
    set_registers<launch_registers, producer_registers>();
    if (warp % 4 == 0 && is_elected()) produce(arguments, left, right, *shared);
  } else if constexpr (finishers == 0) {
    set_registers<launch_registers, multiplier_registers>();
    multiply_and_finish(arguments, *shared, warp);
  } else if (warp >= finisher_warps) {
    set_registers<launch_registers, multiplier_registers>();
    multiply(arguments, *shared, warp - finisher_warps);
  } else {
    set_registers<launch_registers, finisher_registers>();
    Finisher finisher(arguments, *shared, warp % multiplier_warps, warp / multiplier_warps);
    while (finisher.has_more()) finisher.finish_chunk();
  }
}
