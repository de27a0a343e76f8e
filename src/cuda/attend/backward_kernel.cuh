// One launch runs all the passes of attention's backward kernel, so that the blocks of each take
// over from those of the one before as they end.

#define FW_IN_OWN_PASS(call)                                              \
  (pass_count == 1 || blockIdx.x < arguments.pass_ends[0]   ? pass0::call \
   : pass_count == 2 || blockIdx.x < arguments.pass_ends[1] ? pass1::call \
                                                            : pass2::call)

#if USES_WGMMA
extern "C" __global__ void __launch_bounds__(threads, 1)
    kernel(const __grid_constant__ Arguments arguments, const __grid_constant__ TensorMaps maps) {
  if (Task(arguments.task) == Task::reset_counter) {
    grid_dependency_sync();
    Progress::of(arguments) = {};
    return;
  }
  FW_IN_OWN_PASS(shared->initialize());
  if (threadIdx.x == 32)
    maps.queries.prefetch(), maps.keys.prefetch(), maps.values.prefetch(),
        maps.cotangents.prefetch();
  __syncthreads();
  grid_dependency_sync();
  if (is_redoing(arguments) && Progress::of(arguments).needs_redoing == 0) return;

  const u32 warp = warp_index();
  if (warp < 4) {
    set_registers<launch_registers, producer_registers>();
    if (warp == 0) FW_IN_OWN_PASS(Producer(arguments, maps).run());
  } else {
    set_registers<launch_registers, consumer_registers>();
    FW_IN_OWN_PASS(Consumer(arguments, warp - 4).run());
  }
}
#else
extern "C" __global__ void __launch_bounds__(threads)
    kernel(const __grid_constant__ Arguments arguments) {
  grid_dependency_sync();
  FW_IN_OWN_PASS(WarpTile(arguments).run());
}
#endif
