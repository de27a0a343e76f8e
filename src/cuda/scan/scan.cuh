// The skeleton for scans, in the terms of rows.cuh. A subwarp takes one tile, and keeps it in
// registers while it finds what precedes it. A row that is longer than the tiles of one block is
// cut into parts, and a first launch then clears the workspace for look_back.cuh.

/// A thread's neighbours along the row at one step, and the threads that continue them.
constexpr int run = is_across ? 1 : lanes;
constexpr int run_threads = is_across ? 1 : width;

template <int levels>
FW_INLINE void scan_part(const Arguments& arguments, u32 row_block, u32 part) {
  const int rank_in_subwarp = threadIdx.x % run_threads;
  const int subwarp = threadIdx.x / width % subwarps;
  const int row_in_block = is_across ? threadIdx.x % width : threadIdx.x / (width * subwarps);
  const Index row = Index(row_block) * rows_per_block + row_in_block;
  const bool in_bounds = row < Index(arguments.rows);
  const Origin origin(arguments, in_bounds ? row : 0, 0);
  const Index first = (Index(part) * subwarps + subwarp) * tile_length + rank_in_subwarp * lanes;
  grid_dependency_sync();

  Totals values[steps][run], step_totals[steps];
  WarpTree<run_threads, Totals> trees[steps];
  Elements<passes[0].element_program, steps> prologue(arguments, origin, first, in_bounds);
#pragma unroll
  for (int step = 0; step < steps; ++step) {
    prologue.run(step, NoSlots(), [&](int lane, const Port* ports) {
      values[step][lane % run].from_ports(lane / run, ports);
    });
    step_totals[step] = trees[step].sweep_up(reduce_array<run>(values[step]));
  }
  const BlockTree block(row_in_block, subwarp);
  const Totals total = block.sweep_up(reduce_array<steps>(step_totals), rank_in_subwarp == 0);

  Totals before = Totals::identity();
  if constexpr (levels > 0) {
    const LookBack<levels> look_back(arguments, row_block, part);
    if (subwarp == subwarps - 1 && rank_in_subwarp == 0)
      look_back.publish(row_in_block * row_lanes, total);
    before = look_back.find_prefix(row_in_block * row_lanes);
  }

  // A shuffle is cheaper than a register that waits for the look-back.
#pragma unroll
  for (int step = 0; step < steps; ++step) step_totals[step] = trees[step].total();
  Elements<last_program, steps> epilogue(arguments, origin, first, in_bounds);
  sweep_down<steps>(step_totals, block.sweep_down(before), [&](int step, const Totals& earlier) {
    Totals results[run];
    sweep_down<run>(values[step], trees[step].sweep_down(earlier),
                    [&](int i, const Totals& prefix) { results[i] = prefix + values[step][i]; });
    epilogue.run(
        step, [&](int lane, Port* ports) { results[lane % run].to_ports(lane / run, ports); },
        NoSlots());
  });
}

extern "C" __global__ void __launch_bounds__(threads, min_blocks)
    kernel(const __grid_constant__ GroupedLaunch launch) {
  const Arguments& arguments = launch.loops[0];
  if constexpr (levels == 0) {
    scan_part<0>(arguments, blockIdx.x, 0);
  } else if (arguments.stage_clears) {
    grid_dependency_sync();
    const i64 word = 2 * (i64(blockIdx.x) * threads + threadIdx.x);
    if (word < arguments.row_blocks * arguments.words_per_row_block)
      *reinterpret_cast<uint4*>(arguments.workspace + 8 * word) = {};
  } else {
    // Blocks that run together read neighbouring memory.
    const u32 inner = is_across ? arguments.row_blocks : arguments.parts;
    const u32 minor = blockIdx.x % inner, major = blockIdx.x / inner;
    scan_part<levels>(arguments, is_across ? minor : major, is_across ? major : minor);
  }
}
