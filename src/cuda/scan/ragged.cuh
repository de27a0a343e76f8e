// The skeleton for ragged reductions. A thread takes `lanes` neighbouring rows as far as the
// longest, in tiles of `steps` elements.

extern "C" __global__ void __launch_bounds__(block_threads)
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

  const Totals totals = reduce_tiles<0>((length + steps - 1) / steps, [&](int tile) {
    Elements<passes[0].element_program, steps> elements(arguments, origin, tile * steps, true);
    Totals values[steps];
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      elements.run(step, NoSlots(),
                   [&](int lane, const Port* ports) { values[step].from_ports(lane, ports); });
      values[step].mask_unless(tile * steps + step < length);
    }
    return reduce_array<steps>(values);
  });
  epilogue.run(0, [&](int lane, Port* ports) { totals.to_ports(lane, ports); }, NoSlots());
}
