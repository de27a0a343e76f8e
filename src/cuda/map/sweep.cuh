// The skeleton for operands that all lie in about the same order. Threads are numbered through the
// loop's axes, so that neighbours touch neighbouring memory whatever the extents. Each finds its
// position once, then takes `steps` steps along `sweep_axis`, with `lanes` elements at each.

constexpr int inner = rank - 1;
/// Along the inner axis a warp's steps interleave, so that each is one unbroken access.
constexpr int step_length = sweep_axis == inner ? 32 : 1;

struct Arguments {
  char* addresses[operand_count];
  u64 scalars[scalar_words + 1];
  i64 threads;
  /// In vectors, if it is the inner axis.
  i64 sweep_extent;
  /// The threads of a row that come after these take the elements after these, one each.
  i64 vector_threads;
  i64 vector_elements;
  /// The threads along each axis.
  Divisor extents[rank];
  i64 strides[operand_count][rank];
};

template <int id, int width, int length>
struct Stream {
  using Piece = Fragment<id, width>;

  Piece fragments[length];
  char* address;
  Index lane_stride;
  Index step_stride;

  static constexpr bool is_store = operands[id].role == Role::store;
  static constexpr bool is_still = operands[id].still != 0;

  FW_INLINE Stream(const Arguments& arguments, const Index* position) {
    const i64* strides = arguments.strides[id];
    lane_stride = Piece::lane_stride(strides[inner]);
    step_stride =
        sweep_axis == inner ? lane_stride * step_length * width : Index(strides[sweep_axis]);
    Index offset = position[inner] * lane_stride;
#pragma unroll
    for (int axis = 0; axis < inner; ++axis) offset += position[axis] * Index(strides[axis]);
    address = Piece::advance(arguments.addresses[id], offset);
  }

  FW_INLINE Piece& at(int step) { return fragments[is_still ? 0 : step]; }
  /// An operand is only loaded or only stored, so one address serves either walk.
  FW_INLINE void move_on() { address = Piece::advance(address, step_stride); }

  FW_INLINE void load(int step, bool exists) {
    if (is_store || (is_still && step > 0)) return;
    if (exists) at(step).load(address, lane_stride);
    move_on();
  }

  FW_INLINE void store(int step, bool exists) {
    if (exists) at(step).store(address, lane_stride);
    if (is_store) move_on();
  }
};

/// Takes up to `length` steps, while the sweep axis has `room`. All loads are in flight before the
/// first is used.
template <int width, int length, class... Streams>
FW_INLINE void take_steps(const Arguments& arguments, Index room, Streams... streams) {
#pragma unroll
  for (int step = 0; step < length; ++step) {
    (streams.load(step, step == 0 || step * step_length < room), ...);
  }

#pragma unroll
  for (int step = 0; step < length; ++step) {
    Faults faults;
#pragma unroll
    for (int lane = 0; lane < width; ++lane) {
      Port ports[port_count];
      (streams.at(step).to_ports(lane, ports), ...);
      compute(ports, arguments.scalars, faults, step == 0 || step * step_length < room);
      (streams.at(step).from_ports(lane, ports), ...);
    }
    (streams.store(step, step == 0 || step * step_length < room), ...);
  }
}

template <int... id>
FW_INLINE void run(const Arguments& arguments, u32 block, Ids<id...>) {
  Index thread = Index(block) * block_threads + threadIdx.x;
  if (thread >= Index(arguments.threads)) return;
  Index position[rank];
#pragma unroll
  for (int axis = inner; axis > 0; --axis) position[axis] = arguments.extents[axis].peel(thread);
  position[0] = thread;

  const Index spare = position[inner] - Index(arguments.vector_threads);
  Index& swept = position[sweep_axis];
  swept = (swept & -step_length) * steps + (swept & (step_length - 1));
  Index room = Index(arguments.sweep_extent) - swept;

  if (lanes == 1 || spare < 0) {
    if (room <= 0) return;
    position[inner] *= lanes;
    take_steps<lanes, steps>(arguments, room, Stream<id, lanes, steps>(arguments, position)...);
  } else if constexpr (lanes > 1) {
    position[inner] = Index(arguments.vector_elements) + spare;
#pragma unroll 1
    for (room = sweep_axis == inner ? 1 : min(room, Index(steps)); room > 0; --room, ++swept) {
      take_steps<1, 1>(arguments, 1, Stream<id, 1, 1>(arguments, position)...);
    }
  }
}

extern "C" __global__ void __launch_bounds__(block_threads)
    kernel(const __grid_constant__ Launch<Arguments> launch) {
  u32 block = blockIdx.x;
  const Arguments& arguments = launch.member_of(block);
  wait_for_turn();
  run(arguments, block, OperandIds{});
}
