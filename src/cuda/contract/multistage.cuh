// The skeleton for a matrix product on any GPU, and for few rows and wide floats on Hopper.
//
// A block takes one tile. All its threads keep a pipeline of stages in shared memory full, and as
// many as the tile needs multiply them, each `Unit` of threads its own part. A small tile may have
// several `slices`, one for each chunk of K, which advance side by side. The sums then pass through
// the same shared memory to the epilogue.

constexpr int slice_units = tile_rows / unit_rows * (tile_columns / unit_columns);
constexpr int chunk_tiles = chunk_length / tile_k;
constexpr int threads_across = result_columns / lanes;
constexpr int rounds = (tile_rows + steps * step_rows - 1) / (steps * step_rows);
static_assert(step_rows * threads_across == threads || is_split);

/// A thread's sums, through all the chunks that its block takes.
class UnitSums {
  using SharedTotal = Sums<16 / sizeof(Sum)>;

 public:
  FW_INLINE UnitSums(const Arguments& arguments, const Work& work, u32 unit, char* shared)
      : arguments_(arguments),
        work_(work),
        slice_(slices > 1 ? unit / slice_units : 0),
        unit_(slice_, unit % slice_units),
        shared_totals_(reinterpret_cast<SharedTotal*>(shared + stages * stage_bytes) +
                       threadIdx.x) {}

  FW_INLINE void start() { unit_.load_next(arguments_, work_.origin, work_.k_at(0)); }

  FW_INLINE void take_stage(const char* stage, u32 step) {
    unit_.multiply(accumulators_, stage, arguments_, work_.origin, work_.k_at(step));
    const bool is_last = step + 1 == work_.k_tiles;
    if (!adds_chunks || !(is_last || (step + 1) % chunk_tiles == 0)) return;
    if constexpr (is_scaled) {
      add_scaled_chunk(work_.k_at(step));
    } else {
      Sum* const sums = reinterpret_cast<Sum*>(accumulators_);
      const bool is_first = step < chunk_tiles;
      if (has_shared_totals)
        add_chunk<Unit::count, threads>(sums, shared_totals_, is_first, is_last);
      if (!has_shared_totals) add_chunk<Unit::count, 1>(sums, totals_, is_first, is_last);
      if (is_last) return;
    }
#pragma unroll
    for (int i = 0; i < Unit::count; ++i) accumulators_[i] = 0;
  }

  FW_INLINE void write_tile(Sum* tile) const {
#pragma unroll
    for (int i = 0; i < Unit::count; ++i) {
      const Coord own = unit_.coord_of(i);
      tile[(slice_ * tile_rows + own.row) * sums_pitch + own.column] = at(i);
    }
  }

  FW_INLINE void write_partial_sums() const {
#pragma unroll
    for (int i = 0; i < Unit::count; ++i) {
      const Coord coord = coord_of(i);
      if (coord.row >= u32(arguments_.rows) || coord.column >= u32(arguments_.columns)) continue;
      *partial_sum_at(arguments_, work_.chunk, unit_.coord_of(i).column / result_columns, coord) =
          at(i);
    }
  }

 private:
  FW_INLINE Sum at(int i) const { return is_scaled ? totals_[i].at[0] : accumulators_[i]; }

  FW_INLINE Coord coord_of(int i) const {
    const Coord own = unit_.coord_of(i), origin = work_.origin;
    return {origin.batch, origin.row + own.row, origin.column + own.column % result_columns};
  }

  FW_INLINE void add_scaled_chunk(u32 k) {
#pragma unroll
    for (int i = 0; is_scaled && i < Unit::count; ++i) {
      const float scale =
          *scale_at<0>(arguments_, coord_of(i), k) * *scale_at<1>(arguments_, coord_of(i), k);
      totals_[i].at[0] = fma(float(accumulators_[i]), scale, float(totals_[i].at[0]));
    }
  }

  const Arguments& arguments_;
  const Work& work_;
  const u32 slice_;
  Unit unit_;
  Accumulator accumulators_[Unit::count] = {};
  Sums<1> totals_[Unit::count] = {};
  SharedTotal* const shared_totals_;
};

/// This thread's first position in a round of the epilogue, within the tile.
FW_INLINE Coord start_of(u32 round) {
  return {0, round * steps * step_rows + threadIdx.x / threads_across,
          threadIdx.x % threads_across * lanes};
}

/// The same in the result. A thread that the tile has no row for is past the edge.
FW_INLINE Coord start_of(u32 round, Coord origin) {
  const Coord own = start_of(round);
  return {origin.batch, own.row < tile_rows ? origin.row + own.row : 1U << 31,
          origin.column + own.column};
}

FW_INLINE void run_epilogue(Epilogue<>& epilogue, const Sum* tile, Coord origin) {
#pragma unroll 1
  for (u32 round = 0; round < rounds; ++round) {
    epilogue.begin_round(start_of(round, origin), start_of(rounds > 1 ? round + 1 : 0, origin));
    SumVector sums[steps];
    const Coord own = start_of(round);
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      const u32 row = (own.row + step * step_rows) % tile_rows;
      add_in_order(sums[step], slices, [&](u32 slice, u32 factor) {
        return tile + (slice * tile_rows + row) * sums_pitch + factor * result_columns + own.column;
      });
    }
    epilogue.take_steps(sums, start_of(round, origin));
  }
}

FW_INLINE void run_mainloop(const Work& work, char* shared, StageLoader<>& loader, UnitSums& sums,
                            bool multiplies) {
  if (multiplies) sums.start();
#pragma unroll 1
  for (u32 step = 0; step < stages - 1; ++step) {
    loader.start(shared + step * stage_bytes, step);
    loader.finish(shared + step * stage_bytes, step);
  }
  u32 filled = (stages - 1) * stage_bytes, taken = 0;
#pragma unroll 1
  for (u32 step = 0; step < work.k_tiles; ++step) {
    wait_for_copies<stages - 2>();
    Unit::publish_stage();
    __syncthreads();
    loader.start(shared + filled, step + stages - 1);
    if (multiplies) sums.take_stage(shared + taken, step);
    loader.finish(shared + filled, step + stages - 1);
    filled = taken;
    taken = taken == (stages - 1) * stage_bytes ? 0 : taken + stage_bytes;
  }
}

struct alignas(1024) Lines {
  char bytes[1024];
};

extern "C" __global__ void __launch_bounds__(threads, resident_blocks)
    kernel(const __grid_constant__ Arguments arguments) {
  if (is_split && arguments.stage == 1) return finish_split(arguments);
  extern __shared__ Lines lines[];
  // Without the shuffle, Hopper would ask for its place in the cluster at every stage.
  char* const shared =
      static_cast<char*>(__cvta_shared_to_generic(shuffle(0, __cvta_generic_to_shared(lines))));
  const Work work = work_at(arguments, blockIdx.x);
  const u32 unit = Unit::threads == 1 ? threadIdx.x : warp_index();
  const bool multiplies =
      slices * slice_units * Unit::threads == threads || unit < slices * slice_units;
  UnitSums sums(arguments, work, unit, shared);
  StageLoader<> loader(arguments, work);
  loader.prefetch();
  grid_dependency_sync();

  const auto accumulate = [&] {
    run_mainloop(work, shared, loader, sums, multiplies);
    if (!is_split) __syncthreads();
    if (multiplies)
      is_split ? sums.write_partial_sums() : sums.write_tile(reinterpret_cast<Sum*>(shared));
  };
  if constexpr (is_split) {
    accumulate();
  } else {
    // With registers to spare, the epilogue's first loads are in flight all along.
    constexpr bool loads_early = Unit::count <= 16;
    if (!loads_early) accumulate();
    Epilogue<> epilogue(arguments, start_of(0, work.origin));
    if (loads_early) accumulate();
    __syncthreads();
    run_epilogue(epilogue, reinterpret_cast<const Sum*>(shared), work.origin);
  }
}
