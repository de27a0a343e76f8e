// The skeleton for operands that all lie in about the same order. Threads are numbered through the
// loop's axes, so that neighbours touch neighbouring memory whatever the extents. Each finds its
// position once, then takes `steps` steps along `sweep_axis`, with `lanes` elements at each.

constexpr int inner = rank - 1;
/// Along the inner axis a warp's steps interleave, so that each is one unbroken access.
constexpr int step_length = sweep_axis == inner ? 32 : 1;
/// Whether to find the addresses while the kernel before still runs. Many would take too many
/// registers.
constexpr bool syncs_late = operand_count <= 8;

template <int id, int width, int length>
struct OperandIterator {
  using OperandFragment = Fragment<id, width>;

  OperandFragment fragments[length];
  char* address;
  Index lane_stride;
  Index step_stride;

  static constexpr bool is_store = operands[id].role == Role::store;
  static constexpr bool is_invariant = operands[id].is_step_invariant;

  FW_INLINE OperandIterator(const Arguments& arguments, const Index* position) {
    const i64* strides = strides_of<id>(arguments);
    lane_stride = OperandFragment::lane_stride(strides[inner]);
    step_stride =
        sweep_axis == inner ? lane_stride * step_length * width : Index(strides[sweep_axis]);
    Index offset = position[inner] * lane_stride;
#pragma unroll
    for (int axis = 0; axis < inner; ++axis) offset += position[axis] * Index(strides[axis]);
    address = OperandFragment::advance(arguments.addresses[id], offset);
  }

  FW_INLINE OperandFragment& at(int step) { return fragments[is_invariant ? 0 : step]; }
  /// An operand is either loaded or stored, so one address serves for both.
  FW_INLINE void advance() { address = OperandFragment::advance(address, step_stride); }

  FW_INLINE void load(int step, bool in_bounds) {
    if (is_store || (is_invariant && step > 0)) return;
    if (in_bounds) at(step).load(address, lane_stride);
    advance();
  }

  FW_INLINE void store(int step, bool in_bounds) {
    if (in_bounds) at(step).store(address, lane_stride);
    if (is_store) advance();
  }
};

/// Takes up to `length` steps, while positions remain along the sweep axis. All loads are in flight
/// before the first is used.
template <int width, int length, class... Iterators>
FW_INLINE void take_steps(const Arguments& arguments, Index remaining, Iterators... iterators) {
  if constexpr (syncs_late) grid_dependency_sync();
#pragma unroll
  for (int step = 0; step < length; ++step) {
    (iterators.load(step, step == 0 || step * step_length < remaining), ...);
  }

#pragma unroll
  for (int step = 0; step < length; ++step) {
    run_lanes<Code, width>(
        arguments.scalars,
        [&](int lane, Port* ports) {
          (iterators.at(step).to_ports(lane, ports), ...);
          return step == 0 || step * step_length < remaining;
        },
        [&](int lane, const Port* ports) { (iterators.at(step).from_ports(lane, ports), ...); });
    (iterators.store(step, step == 0 || step * step_length < remaining), ...);
  }
}

template <int... id>
FW_INLINE void run(const Arguments& arguments, u32 block, Ids<id...>) {
  Index thread = Index(block) * block_threads + threadIdx.x;
  if (thread >= Index(arguments.threads)) return;
  Index position[rank];
#pragma unroll
  for (int axis = inner; axis > 0; --axis) position[axis] = divmod(thread, arguments.extents[axis]);
  position[0] = thread;

  const Index tail_index = position[inner] - Index(arguments.vector_threads);
  Index& swept = position[sweep_axis];
  swept = (swept & -step_length) * steps + (swept & (step_length - 1));
  Index remaining = Index(arguments.sweep_extent) - swept;

  if (lanes == 1 || tail_index < 0) {
    if (remaining <= 0) return;
    position[inner] *= lanes;
    take_steps<lanes, steps>(arguments, remaining,
                             OperandIterator<id, lanes, steps>(arguments, position)...);
  } else if constexpr (lanes > 1) {
    position[inner] = Index(arguments.vector_elements) + tail_index;
#pragma unroll 1
    for (remaining = sweep_axis == inner ? 1 : min(remaining, Index(steps)); remaining > 0;
         --remaining, ++swept) {
      take_steps<1, 1>(arguments, 1, OperandIterator<id, 1, 1>(arguments, position)...);
    }
  }
}

extern "C" __global__ void __launch_bounds__(block_threads)
    kernel(const __grid_constant__ GroupedLaunch launch) {
  u32 block = blockIdx.x;
  const Arguments& arguments = find_loop(launch, block);
  if constexpr (!syncs_late) grid_dependency_sync();
  run(arguments, count_from(arguments.first_block, block), OperandIds{});
}
