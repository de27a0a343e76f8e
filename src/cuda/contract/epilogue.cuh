// Runs the generated program on a product's accumulators, one warp to a subtile.
//
// wgmma leaves a thread pairs of accumulators scattered over the tile. They come out of a subtile
// as `lanes` neighbours in a row, so that operands move in whole sectors. A round takes `steps`
// such vectors, one below another, and meanwhile loads the next round's operands.

struct Coord {
  u32 batch, row, column;
};

/// A buffer in shared memory that passes accumulators from one warp to another. `phase` counts its
/// uses.
class Subtile {
 public:
  static constexpr int rows = 16, columns = 64, accumulators_per_thread = rows * columns / 32;

  FW_INLINE void initialize() {
    full_.initialize(32);
    empty_.initialize(32);
  }

  FW_INLINE void write(const Accumulator* accumulators, u32 phase) {
    const u32 thread = threadIdx.x % 32;
    u32* const own = words_ + offset_of(thread / 4, thread % 4 * 2);
    empty_.wait_for_phase(phase - 1);
#pragma unroll
    for (int i = 0; i < accumulators_per_thread; i += 2) {
      *reinterpret_cast<uint2*>(own + offset_of(i % 4 * 4, i / 4 * 8)) = {
          bit_cast<u32>(accumulators[i]), bit_cast<u32>(accumulators[i + 1])};
    }
    full_.arrive();
  }

  FW_INLINE void wait_until_full(u32 phase) { full_.wait_for_phase(phase); }
  FW_INLINE void release() { empty_.arrive(); }

  FW_INLINE void read(u32* accumulators, Coord first) {
    const u32* const from = words_ + offset_of(first.row, first.column);
    load_words<4 * lanes>(accumulators, reinterpret_cast<const char*>(from));
  }

 private:
  /// A segment has half of every fourth row. The gaps between segments spare writer and reader bank
  /// conflicts, and unlike a swizzle leave a thread's words a constant distance apart.
  static constexpr int segments = 8, gap = 4, segment_words = rows * columns / segments + gap;

  static FW_INLINE u32 offset_of(u32 row, u32 column) {
    return (row % 4 * 2 + column / 32) * segment_words + row / 4 * 32 + column % 32;
  }

  alignas(128) u32 words_[segments * segment_words - gap];
  Barrier full_, empty_;
};

constexpr int threads_across = lanes == 1 ? 32 : Subtile::columns / lanes;
constexpr int step_rows = 32 / threads_across;

template <int id>
class OperandIterator {
  using OperandFragment = Fragment<id, lanes>;
  static constexpr Operand operand = operands[id];
  static constexpr bool is_invariant = operand.is_step_invariant;

 public:
  FW_INLINE explicit OperandIterator(const Arguments& arguments) : arguments_(arguments) {}

  FW_INLINE void load_next(Coord coord) {
#pragma unroll
    for (int step = 0; step < (is_invariant ? 1 : steps); ++step, coord.row += step_rows) {
      next_[step] = {};
      next_[step].load(address_of(coord), lane_stride());
    }
  }

  FW_INLINE void begin_round() {
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      now_[step] = operand.role == Role::store ? OperandFragment() : next_[step];
    }
  }

  FW_INLINE OperandFragment& at(int step) { return now_[is_invariant ? 0 : step]; }
  FW_INLINE void store(int step, Coord coord) { at(step).store(address_of(coord), lane_stride()); }

 private:
  FW_INLINE Index stride(int axis) const { return arguments_.strides[id][axis]; }
  FW_INLINE Index lane_stride() const { return OperandFragment::lane_stride(stride(2)); }

  /// Loads past the edge read the edge, which spares them their branches.
  FW_INLINE char* address_of(Coord coord) const {
    if constexpr (operand.role != Role::store) {
      coord.row = min(coord.row, u32(arguments_.rows) - 1);
      coord.column = min(coord.column, u32(arguments_.columns) - lanes);
    }
    char* address = OperandFragment::advance(arguments_.addresses[id],
                                             Index(coord.batch) * stride(0) +
                                                 (is_invariant ? 0 : Index(coord.row) * stride(1)) +
                                                 Index(coord.column) * lane_stride());
    // The mask changes nothing, but shows the compiler that the lanes share a block of random bits.
    return operand.is_aligned_index ? reinterpret_cast<char*>(u64(address) & -u64(lanes)) : address;
  }

  const Arguments& arguments_;
  OperandFragment now_[steps];
  OperandFragment next_[steps];
};

template <class Operands>
class Epilogue;

template <int... id>
class Epilogue<Ids<id...>> : OperandIterator<id>... {
  static constexpr int rounds = Subtile::accumulators_per_thread / (lanes * steps);

 public:
  /// `origin` is the first subtile's position in the result.
  FW_INLINE Epilogue(const Arguments& arguments, Coord origin)
      : OperandIterator<id>(arguments)..., arguments_(arguments), origin_(origin) {
    (OperandIterator<id>::load_next(start_of(0, origin)), ...);
  }

  /// Runs on a subtile that is full, and moves on to the one at `next_origin`.
  FW_INLINE void run(Subtile& subtile, Coord next_origin) {
#pragma unroll 1
    for (int round = 0; round < rounds; ++round) {
      const bool is_last = round == rounds - 1;
      const Coord next = start_of((round + 1) % rounds, is_last ? next_origin : origin_);
      (OperandIterator<id>::begin_round(), ...);
      (OperandIterator<id>::load_next(next), ...);

      u32 accumulators[steps][lanes];
      Coord own = start_of(round, {});
#pragma unroll
      for (int step = 0; step < steps; ++step, own.row += step_rows)
        subtile.read(accumulators[step], own);
      if (is_last) subtile.release();
      take_steps(accumulators, start_of(round, origin_));
    }
    origin_ = next_origin;
  }

 private:
  /// This thread's first position in a round.
  static FW_INLINE Coord start_of(u32 round, Coord origin) {
    const u32 thread = threadIdx.x % 32, rows_done = round * steps * step_rows;
    return {origin.batch, origin.row + rows_done % Subtile::rows + thread / threads_across,
            origin.column +
                (rows_done / Subtile::rows * threads_across + thread % threads_across) * lanes};
  }

  FW_INLINE void take_steps(const u32 (&accumulators)[steps][lanes], Coord coord) {
#pragma unroll
    for (int step = 0; step < steps; ++step, coord.row += step_rows) {
      const bool in_bounds =
          coord.row < u32(arguments_.rows) && coord.column < u32(arguments_.columns);
      Effects effects;
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane) {
        Port ports[port_count + 1];
        ports[port_count] = accumulators[step][lane];
        (OperandIterator<id>::at(step).to_ports(lane, ports), ...);
        Code::run(ports, arguments_.scalars, effects, in_bounds);
        (OperandIterator<id>::at(step).from_ports(lane, ports), ...);
      }
      if (in_bounds) (OperandIterator<id>::store(step, coord), ...);
    }
  }

  const Arguments& arguments_;
  Coord origin_;
};
