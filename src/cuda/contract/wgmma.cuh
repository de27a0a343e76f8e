// The skeleton for a matrix product on Hopper: a persistent, warp-specialized kernel.
//
//   The producer keeps a pipeline of stages in shared memory full of A and B.
//   The consumers, `mma_warpgroups` of them, accumulate a tile with wgmma.
//   `epilogue_warpgroups` more run the epilogue on its subtiles, while the next tile accumulates.
//
// A warp that holds a tile's accumulators has too few registers left to hide an epilogue's
// latencies. But the widest tiles leave no registers for epilogue warps, so there the consumers run
// the epilogue too.

constexpr int mma_warps = 4 * mma_warpgroups, epilogue_warps = 4 * epilogue_warpgroups;

// A consumer's rows take `mmas` instructions. Each of its warps gets a subtile's height of each.
constexpr int mma_rows = 64, mmas = tile_rows / mma_rows / mma_warpgroups;
constexpr int sums_per_mma = tile_columns / 2, sums_per_thread = mmas * sums_per_mma;
constexpr int subtiles_across = (tile_columns + Subtile::columns - 1) / Subtile::columns;
constexpr int subtiles_per_warp = mmas * subtiles_across;
/// An MMA warp passes its subtiles to this many epilogue warps in turn, through buffers in shared
/// memory.
constexpr int epilogue_warps_per_mma_warp =
    epilogue_warpgroups == 0 ? 1 : epilogue_warpgroups / mma_warpgroups;
constexpr int subtile_buffers = epilogue_warpgroups == 0 ? 1 : subtiles_per_warp;
static_assert(epilogue_warps_per_mma_warp <= subtile_buffers,
              "A barrier cannot tell a phase from the one before last.");
static_assert(prologue_warpgroups <= stages, "The same holds for the producers.");

struct Shared {
  Pipeline pipeline;
  Subtile subtiles[mma_warps][subtile_buffers];
};
static_assert(sizeof(Shared) <= shared_bytes);

/// The last subtile across a tile may have fewer than the others.
FW_INLINE int columns_of(int i) {
  return min(tile_columns - i % subtiles_across * Subtile::columns, Subtile::columns);
}

/// Where sum `i` of a consumer's thread lies in its tile.
FW_INLINE Coord coord_of_sum(u32 warp, int i) {
  const u32 lane = threadIdx.x % 32, mma = warp / 4 * mmas + i / sums_per_mma;
  return {0, mma * mma_rows + warp % 4 * Subtile::rows + i / 2 % 2 * 8 + lane / 4,
          u32(i % sums_per_mma / 4 * 8 + i % 2) + lane % 4 * 2};
}

/// Starts adding a stage's products to the accumulators of `count` instructions, or with `is_first`
/// replacing them.
template <int count, class T>
FW_INLINE void mma_stage(T* accumulators, BoxDescriptor a, BoxDescriptor b, bool is_first) {
  constexpr bool a_is_k_major = factors[0].is_k_major, b_is_k_major = factors[1].is_k_major;
  warpgroup_arrive();
#pragma unroll
  for (int slice = 0; slice < Box::slices; ++slice) {
#pragma unroll
    for (int mma = 0; mma < count; ++mma) {
      wgmma(accumulators + mma * sums_per_mma,
            a.after(mma, Box::bytes).describe<a_is_k_major>(slice), b.describe<b_is_k_major>(slice),
            slice > 0 || !is_first);
    }
  }
  warpgroup_commit_batch();
}

template <int count, class T>
FW_INLINE void wait_for_accumulators(T* accumulators) {
  warpgroup_wait<0>();
#pragma unroll
  for (int i = 0; i < count * sums_per_mma; ++i) warpgroup_fence_operand(accumulators[i]);
}

/// A consumer's loop over K. The tensor cores queue few instructions, so any other between two
/// stages can leave them idle.
class Mainloop {
 public:
  FW_INLINE Mainloop(Pipeline& pipeline, u32 warp)
      : pipeline_(pipeline),
        warp_(warp),
        full_(pipeline.full),
        empty_{opaque(cluster_address(pipeline.empty, threadIdx.x % cluster_blocks))},
        releases_(opaque(threadIdx.x % 32 < cluster_blocks)),
        a_(uniform(BoxDescriptor::of(pipeline.stage->bytes + warp / 4 * mmas * Box::bytes))),
        b_(uniform(BoxDescriptor::of(pipeline.stage->bytes + right_start))) {}

  template <class T>
  FW_INLINE void run_tile(const Arguments& arguments, T* sums, const Work& work) {
    if constexpr (chunk_length == tile_k) {
      run_short_chunks(sums, work);
    } else if constexpr (adds_chunks) {
      constexpr u32 chunk_tiles = chunk_length / tile_k;
      Sums<1> totals[sums_per_thread];
#pragma unroll 1
      for (u32 done = 0; done < work.k_tiles; done += chunk_tiles) {
        run_chunk(sums, min(work.k_tiles - done, chunk_tiles));
        const bool is_first = done == 0, is_last = done + chunk_tiles >= work.k_tiles;
        if (stores_totals)
          add_chunk<sums_per_thread, 32>(sums, stored_totals(arguments), is_first, is_last);
        if (!stores_totals) add_chunk<sums_per_thread, 1>(sums, totals, is_first, is_last);
      }
    } else {
      run_chunk(sums, work.k_tiles);
    }
  }

 private:
  /// The shuffle also shows the compiler that a warp's threads agree.
  static FW_INLINE BoxDescriptor uniform(BoxDescriptor box) { return {shuffle(0, box.start)}; }

  FW_INLINE Sums<4>* stored_totals(const Arguments& arguments) const {
    return reinterpret_cast<Sums<4>*>(arguments.workspace) +
           (blockIdx.x * mma_warps + warp_) * (32 * sums_per_thread / 4) + threadIdx.x % 32;
  }

  /// Returns its slot.
  FW_INLINE u32 wait_for_stage() {
    const u32 slot = state_.slot;
    full_[slot].wait_for_phase(state_.phase);
    state_.advance();
    return slot;
  }

  template <class T>
  FW_INLINE void run_chunk(T* sums, u32 k_tiles) {
    u32 step = 0, last_slot = 0;
#pragma unroll 1
    do {
      const u32 slot = wait_for_stage();
      mma_stage<mmas>(sums, a_.after(slot, stage_bytes), b_.after(slot, stage_bytes), step == 0);
      warpgroup_wait<1>();
      empty_.arrive(last_slot, releases_ && step > 0);
      last_slot = slot;
    } while (++step < k_tiles);
    wait_for_accumulators<mmas>(sums);
    empty_.arrive(last_slot, releases_);
  }

  /// Each stage is a chunk.
  template <class T>
  FW_INLINE void run_short_chunks(T* sums, const Work& work) {
#pragma unroll
    for (int i = 0; i < sums_per_thread; ++i) sums[i] = 0;
    u32 step = 0;
#pragma unroll 1
    do {
      const u32 slot = wait_for_stage();
#pragma unroll
      for (int mma = 0; mma < mmas; ++mma) {
        Accumulator chunk[sums_per_mma];
        mma_stage<1>(chunk, a_.after(slot, stage_bytes).after(mma, Box::bytes),
                     b_.after(slot, stage_bytes), true);
        const Coord own = coord_of_sum(warp_, mma * sums_per_mma);
        const ThreadScales scales(pipeline_.scales[is_scaled ? slot : 0], own);
        wait_for_accumulators<1>(chunk);
        if (!is_scaled && mma == mmas - 1) empty_.arrive(slot, releases_);
#pragma unroll
        for (int i = 0; i < sums_per_mma; ++i) {
          T& sum = sums[mma * sums_per_mma + i];
          sum = is_scaled ? fma(float(chunk[i]), scales.at(i), float(sum)) : sum + chunk[i];
        }
        if (is_scaled && mma == mmas - 1) __syncwarp(), empty_.arrive(slot, releases_);
      }
    } while (++step < work.k_tiles);
    // Only a scale can make -0.
#pragma unroll
    for (int i = 0; is_scaled && i < sums_per_thread; ++i) sums[i] += 0;
  }

  const Pipeline& pipeline_;
  const u32 warp_;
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
    epilogue_.run(subtile, columns_of(number_), next_origin);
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
    Coord origin = work_at(arguments_, min(tile_of(number), u32(arguments_.tiles) - 1)).origin;
    origin.row += mma * mma_rows + mma_warp_ % 4 * Subtile::rows;
    origin.column += i % subtiles_across * Subtile::factor_columns;
    return origin;
  }

  const Arguments& arguments_;
  Subtile* const subtiles_;
  const u32 mma_warp_;
  u32 number_, origins_taken_ = 0;
  Coord origins_ = {};
  SubtileEpilogue epilogue_;
};

/// The first of a thread's sums that go to its warp's subtile `i`.
FW_INLINE int first_sum_of(int i) {
  return i / subtiles_across * sums_per_mma + i % subtiles_across * Subtile::factor_columns / 2;
}

/// Calls `take(sums, work, wave)` with each tile of this block.
template <class Take>
FW_INLINE void consume(const Arguments& arguments, Shared& shared, u32 warp, Take take) {
  Mainloop mainloop(shared.pipeline, warp);
  for (u32 wave = 0; tile_at(wave) < u32(arguments.tiles); ++wave) {
    const Work work = work_at(arguments, tile_at(wave));
    Sum sums[sums_per_thread];
    mainloop.run_tile(arguments, sums, work);
    take(sums, work, wave);
  }
}

FW_INLINE void consume_for_epilogue_warps(const Arguments& arguments, Shared& shared, u32 warp) {
  consume(arguments, shared, warp, [&](const Sum* sums, const Work& /*work*/, u32 wave) {
#pragma unroll
    for (int i = 0; i < subtile_buffers; ++i)
      shared.subtiles[warp][i].write(sums + first_sum_of(i), columns_of(i), wave);
  });
}

FW_INLINE void consume_with_epilogue(const Arguments& arguments, Shared& shared, u32 warp) {
  EpilogueWarp epilogue(arguments, shared, warp, 0);
  consume(arguments, shared, warp, [&](const Sum* sums, const Work& /*work*/, u32 wave) {
#pragma unroll 1
    for (int next = 0; next < subtiles_per_warp; ++next) {
      // Registers have no addresses, so each subtile has its own copy of the code that writes it.
#pragma unroll
      for (int i = 0; i < subtiles_per_warp; ++i) {
        if (i != next) continue;
        shared.subtiles[warp][0].write(sums + first_sum_of(i), columns_of(i),
                                       wave * subtiles_per_warp + i);
      }
      epilogue.run_subtile();
    }
  });
}

FW_INLINE void consume_chunks(const Arguments& arguments, Shared& shared, u32 warp) {
  consume(arguments, shared, warp, [&](const Sum* sums, const Work& work, u32 /*wave*/) {
#pragma unroll
    for (int i = 0; i < sums_per_thread; i += 2) {
      const Coord own = coord_of_sum(warp, i), origin = work.origin;
      const Coord coord{origin.batch, origin.row + own.row,
                        origin.column + own.column % result_columns};
      if (coord.row >= u32(arguments.rows) || coord.column >= u32(arguments.columns)) continue;
      *reinterpret_cast<uint2*>(
          partial_sum_at(arguments, work.chunk, own.column / result_columns, coord)) = {
          bit_cast<u32>(sums[i]), bit_cast<u32>(sums[i + 1])};
    }
  });
}

struct TensorMaps {
  FactorMaps of_factor[1 + sum_count];
};

extern "C" __global__ void __launch_bounds__(threads, 1) __cluster_dims__(cluster_blocks, 1, 1)
    kernel(const __grid_constant__ Arguments arguments, const __grid_constant__ TensorMaps maps) {
  if (is_split && arguments.stage == 1) return finish_split(arguments);
  extern __shared__ Shared shared[];
  const u32 thread = threadIdx.x;
  if (thread < stages) {
    shared->pipeline.full[thread].initialize(Producer<>::arrivals + (is_scaled ? 1 : 0));
    shared->pipeline.empty[thread].initialize(cluster_blocks * mma_warps);
  }
  if (thread < mma_warps * subtile_buffers) {
    shared->subtiles[thread / subtile_buffers][thread % subtile_buffers].initialize();
  }
  if (thread == 32) prefetch_tensor_maps(maps.of_factor, FactorNumbers{});
  __syncthreads();
  if (cluster_blocks > 1) arrive_in_cluster(), wait_for_cluster();
  grid_dependency_sync();

  const u32 warp = warp_index();
  if (warp >= mma_warps + epilogue_warps) {
    set_registers<launch_registers, producer_registers>();
    if (prologue_warpgroups > 0 || (warp % 4 == 0 && elect_one_sync()))
      Producer<>::run(arguments, maps.of_factor, shared->pipeline,
                      (warp - mma_warps - epilogue_warps) / 4);
    if (is_scaled && warp % 4 != 0) produce_scales(arguments, shared->pipeline, warp % 4 - 1);
  } else if (epilogue_warpgroups == 0 || warp >= epilogue_warps) {
    set_registers<launch_registers, mma_registers>();
    if constexpr (is_split) {
      consume_chunks(arguments, *shared, warp - epilogue_warps);
    } else if constexpr (epilogue_warpgroups == 0) {
      consume_with_epilogue(arguments, *shared, warp);
    } else {
      consume_for_epilogue_warps(arguments, *shared, warp - epilogue_warps);
    }
  } else {
    set_registers<launch_registers, epilogue_registers>();
    if constexpr (!is_split) {
      EpilogueWarp epilogue(arguments, *shared, warp % mma_warps, warp / mma_warps);
      while (epilogue.has_more()) epilogue.run_subtile();
    }
  }
}
