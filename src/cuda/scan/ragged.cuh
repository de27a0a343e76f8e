// The skeleton for ragged reductions. A thread takes `lanes` neighbouring rows as far as the
// longest, in tiles of `steps` elements.

extern "C" __global__ void __launch_bounds__(block_threads, min_blocks)
    kernel(const __grid_constant__ GroupedLaunch launch) {
  using Totals = Accumulators<0>;
  const Arguments& arguments = launch.loops[0];
  const Index row = Index(blockIdx.x) * block_threads + threadIdx.x;
  grid_dependency_sync();
  if (row >= Index(arguments.rows)) return;
  const Origin origin(arguments, row, 0);
  // Its loads overlap the whole reduction.
  Elements<last_program, 1> epilogue(arguments, origin, 0, true);

  u32 length = 0;
  Elements<passes[0].row_program, 1>(arguments, origin, 0, true)
      .run(0, NoSlots(),
           [&](int, const Port* ports) { length = max(length, u32(ports[port_count - 1])); });

  // Each finished subtree waits on a stack for its sibling. Most rows are short and never need
  // that, so it had better be in local memory than take registers.
  Totals totals = Totals::identity(), stack[stack_depth + 1];
#pragma unroll 1
  for (u32 tile = 0, depth = 0; tile * steps < length; ++tile) {
    Elements<passes[0].element_program, steps> elements(arguments, origin, tile * steps, true);
    Totals values[steps];
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      elements.run(step, NoSlots(),
                   [&](int lane, const Port* ports) { values[step].from_ports(lane, ports); });
      values[step].mask_unless(tile * steps + step < length);
    }
    totals = reduce_array<steps>(values);
    const bool is_last = (tile + 1) * steps >= length;
#pragma unroll 1
    for (const u32 kept = is_last ? 0 : __popc(tile + 1) - 1; depth > kept;)
      totals = stack[--depth] + totals;
    if (!is_last) stack[depth++] = totals;
  }
  epilogue.run(0, [&](int lane, Port* ports) { totals.to_ports(lane, ports); }, NoSlots());
}
