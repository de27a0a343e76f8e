// The skeleton for a matrix product on Hopper. Blocks stay resident and take tile after tile.
//
// One thread, the producer, keeps a ring of stages in shared memory full. Two warpgroups consume
// them. They split each tile between them or, with `takes_turns`, each takes every other tile, so
// that one's epilogue runs while the other has the tensor cores. The blocks of a cluster have tiles
// one below the other, and each loads its part of the right factor for all.

constexpr int warpgroup_threads = 128, consumers = 2, consumer_warps = 4 * consumers;
constexpr int stage_depth = Box::line_bytes / factor_bytes;
constexpr int left_boxes = tile_rows / Box::lines, right_boxes = tile_columns / Box::lines;

struct Stage {
  Box left[left_boxes];
  Box right[right_boxes];
};

struct Shared {
  Stage ring[stages];
  Chunk chunks[consumer_warps];
  Barrier full[stages];
  Barrier empty[stages];
};
static_assert(sizeof(Shared) == shared_bytes);

/// Tiles go down a band before they go across, so that those in flight share much of what they
/// read.
FW_INLINE Place corner_of_tile(const Arguments& arguments, u32 tile) {
  const u32 row_tiles = arguments.row_tiles, column_tiles = arguments.column_tiles;
  const u32 band = arguments.band_tiles;
  const u32 in_batch = tile % (row_tiles * column_tiles),
            in_band = in_batch % (band * column_tiles);
  const u32 top = in_batch / (band * column_tiles) * band, height = min(band, row_tiles - top);
  return {tile / (row_tiles * column_tiles),
          ((top + in_band % height) * cluster_blocks + rank_in_cluster()) * tile_rows,
          in_band / height * tile_columns};
}

FW_INLINE u32 first_tile() { return blockIdx.x / cluster_blocks; }
FW_INLINE u32 tile_step() { return gridDim.x / cluster_blocks; }

template <bool lines_run_along_depth, bool to_cluster>
FW_INLINE void load_box(const TensorMap& factor, Box& box, u32 batch, u32 first, u32 depth,
                        Barrier& landed) {
  factor.copy_box<to_cluster>(&box, lines_run_along_depth ? depth : first,
                              lines_run_along_depth ? first : depth, batch, landed);
}

FW_INLINE void produce(const Arguments& arguments, const TensorMap& left, const TensorMap& right,
                       Shared& shared) {
  u32 count = 0;
  const auto wait_for_room = [&] {
    shared.empty[count % stages].wait_for_phase(count / stages - 1);
  };

  for (u32 tile = first_tile(); tile < u32(arguments.tiles); tile += tile_step()) {
    const Place corner = corner_of_tile(arguments, tile);
    for (u32 step = 0; step < u32(arguments.depth_steps); ++step, ++count) {
      Stage& stage = shared.ring[count % stages];
      Barrier& full = shared.full[count % stages];
      wait_for_room();
      full.arrive_and_expect(sizeof(Stage));
#pragma unroll
      for (int i = 0; i < left_boxes; ++i) {
        load_box<left_along_depth, false>(left, stage.left[i],
                                          corner.batch * u32(arguments.batch_steps[0]),
                                          corner.row + i * Box::lines, step * stage_depth, full);
      }
#pragma unroll
      for (int own = 0; own < right_boxes / cluster_blocks; ++own) {
        const int i = own * cluster_blocks + rank_in_cluster();
        load_box<right_along_depth, (cluster_blocks > 1)>(
            right, stage.right[i], corner.batch * u32(arguments.batch_steps[1]),
            corner.column + i * Box::lines, step * stage_depth, full);
      }
    }
  }
  // The block must outlive the other blocks' arrivals at its barriers.
  for (int i = 0; cluster_blocks > 1 && i < stages; ++i, ++count) wait_for_room();
}

/// Starts adding a stage's products to `sums`, or with `is_first` replacing them.
FW_INLINE void multiply_stage(Sum* sums, const Stage& stage, int first_slab, bool is_first) {
  begin_multiplies();
#pragma unroll
  for (int slice = 0; slice < Box::slices; ++slice) {
#pragma unroll
    for (int slab = 0; slab < slabs; ++slab) {
      multiply_add(sums + slab * sums_per_thread / slabs,
                   stage.left[first_slab + slab].describe<left_along_depth>(slice),
                   stage.right[0].describe<right_along_depth>(slice), slice > 0 || !is_first);
    }
  }
  end_multiplies();
}

FW_INLINE void finish_multiplies(Sum* sums) {
  wait_for_multiplies<0>();
#pragma unroll
  for (int i = 0; i < sums_per_thread; ++i) pin(sums[i]);
}

FW_INLINE void consume(const Arguments& arguments, Shared& shared, u32 warp) {
  const u32 consumer = warp / 4, first_slab = takes_turns ? 0 : consumer * slabs;
  const u32 depth_steps = arguments.depth_steps;
  const auto release = [&](u32 count) {
    if (threadIdx.x % 32 < cluster_blocks) shared.empty[count % stages].arrive_in(threadIdx.x % 32);
  };

  for (u32 turn = takes_turns ? consumer : 0;; turn += takes_turns ? consumers : 1) {
    const u32 tile = first_tile() + turn * tile_step();
    if (tile >= u32(arguments.tiles)) return;
    Place corner = corner_of_tile(arguments, tile);
    corner.row += first_slab * slab_rows + warp % 4 * warp_rows;
    Epilogue<OperandIds> epilogue(arguments, corner);

    if (takes_turns && turn > 0) wait_at(1 + consumer);
    Sum sums[sums_per_thread] = {};
    u32 count = turn * depth_steps;
    for (u32 step = 0; step < depth_steps; ++step, ++count) {
      const Stage& stage = shared.ring[count % stages];
      shared.full[count % stages].wait_for_phase(count / stages);
      if constexpr (promotes) {
        // The tensor cores keep too few bits of a sum of 8-bit floats to be left with a long one.
        Sum partial[sums_per_thread];
        multiply_stage(partial, stage, first_slab, true);
        finish_multiplies(partial);
        release(count);
#pragma unroll
        for (int i = 0; i < sums_per_thread; ++i) sums[i] += partial[i];
      } else {
        multiply_stage(sums, stage, first_slab, step == 0);
        wait_for_multiplies<1>();
        if (step > 0) release(count - 1);
      }
      // Soon enough to hide the memory's latency, and late enough to be still in L2.
      if (step == depth_steps - min(depth_steps, 8U)) epilogue.prefetch();
    }
    if (takes_turns && tile + tile_step() < u32(arguments.tiles)) signal_at(2 - consumer);
    if constexpr (!promotes) {
      finish_multiplies(sums);
      release(count - 1);
    }
    epilogue.run(sums, shared.chunks[warp]);
  }
}

extern "C" __global__ void __launch_bounds__((consumers + 1) * warpgroup_threads, 1)
    __cluster_dims__(cluster_blocks, 1, 1)
        kernel(const __grid_constant__ Arguments arguments, const __grid_constant__ TensorMap left,
               const __grid_constant__ TensorMap right) {
  extern __shared__ Shared shared[];
  if (threadIdx.x < stages) {
    shared->full[threadIdx.x].initialize(1);
    shared->empty[threadIdx.x].initialize(cluster_blocks * consumer_warps / (takes_turns ? 2 : 1));
  }
  synchronize_cluster();

  // The shuffle shows the compiler that a warp's threads agree.
  const u32 warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (warp < consumer_warps) {
    grow_registers<232>();
    consume(arguments, *shared, warp);
  } else {
    shrink_registers<40>();
    if (threadIdx.x == 32 * consumer_warps) produce(arguments, left, right, *shared);
  }
}
