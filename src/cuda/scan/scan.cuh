// The skeleton for scans, in the terms of rows.cuh. A subwarp takes one tile, and keeps it
// while it finds what precedes it. A row that is longer than the tiles of one block is
// cut into parts, and a first launch then clears the workspace for look_back.cuh.

/// A thread's neighbours along the row at one step, and the threads that continue them.
constexpr int run = is_across ? 1 : lanes;
constexpr int run_threads = is_across ? 1 : width;

/// A thread's values at one step.
struct alignas(sizeof(Totals) * run % 16 == 0 ? 16 : alignof(Totals)) Run {
  Totals values[run];
};

/// Values may wait here rather than in registers. A multiprocessor then holds more blocks, which
/// keep memory busy while others look back.
extern __shared__ Run parked[][threads];

/// A thread's share of the work of one block.
struct Share {
  FW_INLINE Share(const Arguments& arguments, u32 block) {
    // Blocks that run together read neighbouring memory.
    const u32 inner = levels == 0 ? 1 : is_across ? arguments.row_blocks : arguments.parts;
    const u32 minor = block % inner, major = block / inner;
    row_block = levels > 0 && is_across ? minor : major;
    part = levels > 0 && is_across ? major : minor;
    row = Index(row_block) * rows_per_block + row_in_block;
    first = (Index(part) * subwarps + subwarp) * tile_length + rank_in_subwarp * lanes;
    in_bounds = row < Index(arguments.rows);
  }

  int rank_in_subwarp = threadIdx.x % run_threads;
  int subwarp = threadIdx.x / width % subwarps;
  int row_in_block = is_across ? threadIdx.x % width : threadIdx.x / (width * subwarps);
  u32 row_block;
  u32 part;
  Index row;
  Index first;
  bool in_bounds;
};

template <int levels>
FW_INLINE void scan_part(const Arguments& arguments) {
  using Prologue = Elements<passes[0].element_program, steps>;
  const Share own(arguments, blockIdx.x);
  const Origin origin(arguments, own.in_bounds ? own.row : 0, 0);
  grid_dependency_sync();

  Run runs[steps];
  Totals step_totals[steps];
  WarpTree<run_threads, Totals> trees[steps];
  Prologue prologue(arguments, origin, own.first, own.in_bounds);
  // A block loads nothing while it looks back, so it keeps memory busy for a later one.
  if (const u32 later = blockIdx.x + arguments.prefetch_distance; levels > 0 && later < gridDim.x) {
    if (const Share share(arguments, later); share.in_bounds)
      Prologue::prefetch(arguments, Origin(arguments, share.row, 0), share.first);
  }
#pragma unroll
  for (int step = 0; step < steps; ++step) {
    prologue.run(step, NoSlots(), [&](int lane, const Port* ports) {
      runs[step].values[lane % run].from_ports(lane / run, ports);
    });
    step_totals[step] = trees[step].sweep_up(reduce_array<run>(runs[step].values));
    if (parks) parked[step][threadIdx.x] = runs[step];
  }
  const BlockTree block(own.row_in_block, own.subwarp);
  const Totals total = block.sweep_up(reduce_array<steps>(step_totals), own.rank_in_subwarp == 0);

  Totals before = Totals::identity();
  if constexpr (levels > 0) {
    const LookBack<levels> look_back(arguments, own.row_block, own.part);
    if (own.subwarp == subwarps - 1 && own.rank_in_subwarp == 0)
      look_back.publish(own.row_in_block * row_lanes, total);
    before = look_back.find_prefix(own.row_in_block * row_lanes);
  }

  // A shuffle is cheaper than a register that waits for the look-back.
#pragma unroll
  for (int step = 0; step < steps; ++step) step_totals[step] = trees[step].total();
  Elements<last_program, steps> epilogue(arguments, origin, own.first, own.in_bounds);
  sweep_down<steps>(step_totals, block.sweep_down(before), [&](int step, const Totals& earlier) {
    const Run own_run = parks ? parked[step][threadIdx.x] : runs[step];
    Totals results[run];
    sweep_down<run>(own_run.values, trees[step].sweep_down(earlier),
                    [&](int i, const Totals& prefix) { results[i] = prefix + own_run.values[i]; });
    epilogue.run(
        step, [&](int lane, Port* ports) { results[lane % run].to_ports(lane / run, ports); },
        NoSlots());
  });
}

extern "C" __global__ void __launch_bounds__(threads, min_blocks)
    kernel(const __grid_constant__ GroupedLaunch launch) {
  const Arguments& arguments = launch.loops[0];
  if (levels == 0 || !arguments.stage_clears) return scan_part<levels>(arguments);
  grid_dependency_sync();
  const i64 word = 2 * (i64(blockIdx.x) * threads + threadIdx.x);
  if (word < arguments.row_blocks * arguments.words_per_row_block)
    *reinterpret_cast<uint4*>(arguments.workspace + 8 * word) = {};
}
