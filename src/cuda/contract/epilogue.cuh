// Runs the generated program on a product's sums, one warp to a chunk of them.
//
// The tensor cores leave a thread pairs of sums scattered over the tile. They come out of a chunk
// as `lanes` neighbours in a row, so that operands move in whole sectors. A round takes `steps`
// such vectors, one below another, and meanwhile loads the next round's operands.

struct Arguments {
  char* addresses[operand_count];
  char* factors[2];
  u64 scalars[scalar_words + 1];
  i64 rows, columns, depth_steps;
  /// These count the tiles of whole clusters.
  i64 tiles, whole_bands;
  Divisor batch_tiles, band_tiles;
  /// Of a whole band, and of what is left below them.
  Divisor band_heights[2];
  /// 1, or 0 for a factor that all batches share.
  i64 batch_steps[2];
  /// Along the batch, the rows and the columns.
  i64 strides[operand_count][3];
};

struct Place {
  u32 batch, row, column;
};

/// A mailbox for sums, from one warp to another. `turn` counts its deliveries.
class Chunk {
 public:
  static constexpr int rows = 16, columns = 64, sums_per_thread = rows * columns / 32;

  FW_INLINE void initialize() {
    written_.initialize(32);
    taken_.initialize(32);
  }

  FW_INLINE void write(const Sum* sums, u32 turn) {
    const u32 thread = threadIdx.x % 32;
    u32* const own = words_ + offset_of(thread / 4, thread % 4 * 2);
    taken_.wait_for_phase(turn - 1);
#pragma unroll
    for (int i = 0; i < sums_per_thread; i += 2) {
      *reinterpret_cast<uint2*>(own + offset_of(i % 4 * 4, i / 4 * 8)) = {
          bit_cast<u32>(sums[i]), bit_cast<u32>(sums[i + 1])};
    }
    written_.arrive();
  }

  FW_INLINE void wait_until_written(u32 turn) { written_.wait_for_phase(turn); }
  FW_INLINE void release() { taken_.arrive(); }

  FW_INLINE void read(u32* sums, Place first) {
    const u32* const from = words_ + offset_of(first.row, first.column);
    load_words<4 * lanes>(sums, reinterpret_cast<const char*>(from));
  }

 private:
  /// A pane has half of every fourth row. The gaps between panes spare both sides bank conflicts,
  /// and unlike a swizzle leave a thread's places a constant distance apart.
  static constexpr int panes = 8, gap = 4, pane_words = rows * columns / panes + gap;

  static FW_INLINE u32 offset_of(u32 row, u32 column) {
    return (row % 4 * 2 + column / 32) * pane_words + row / 4 * 32 + column % 32;
  }

  alignas(128) u32 words_[panes * pane_words - gap];
  Barrier written_, taken_;
};

constexpr int threads_across = lanes == 1 ? 32 : Chunk::columns / lanes;
constexpr int step_rows = 32 / threads_across;

template <int id>
class Stream {
  using Piece = Fragment<id, lanes>;
  static constexpr Operand operand = operands[id];
  static constexpr bool is_same_in_rows = operand.still != 0;

 public:
  FW_INLINE explicit Stream(const Arguments& arguments) : arguments_(arguments) {}

  FW_INLINE void load_next(Place place) {
#pragma unroll
    for (int step = 0; step < (is_same_in_rows ? 1 : steps); ++step, place.row += step_rows) {
      next_[step] = {};
      next_[step].load(address_of(place), lane_stride());
    }
  }

  FW_INLINE void begin_round() {
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      now_[step] = operand.role == Role::store ? Piece() : next_[step];
    }
  }

  FW_INLINE Piece& at(int step) { return now_[is_same_in_rows ? 0 : step]; }
  FW_INLINE void store(int step, Place place) { at(step).store(address_of(place), lane_stride()); }

 private:
  FW_INLINE Index stride(int axis) const { return arguments_.strides[id][axis]; }
  FW_INLINE Index lane_stride() const { return Piece::lane_stride(stride(2)); }

  /// Places past the edge read the edge, which spares the loads their branches.
  FW_INLINE char* address_of(Place place) const {
    if constexpr (operand.role != Role::store) {
      place.row = min(place.row, u32(arguments_.rows) - 1);
      place.column = min(place.column, u32(arguments_.columns) - lanes);
    }
    char* address = Piece::advance(arguments_.addresses[id],
                                   Index(place.batch) * stride(0) +
                                       (is_same_in_rows ? 0 : Index(place.row) * stride(1)) +
                                       Index(place.column) * lane_stride());
    // The mask changes nothing, but shows the compiler what random values share.
    return operand.group != 0 ? reinterpret_cast<char*>(u64(address) & -u64(lanes)) : address;
  }

  const Arguments& arguments_;
  Piece now_[steps];
  Piece next_[steps];
};

template <class Operands>
class Epilogue;

template <int... id>
class Epilogue<Ids<id...>> : Stream<id>... {
  static constexpr int rounds = Chunk::sums_per_thread / (lanes * steps);

 public:
  /// `corner` is the first chunk's place in the result.
  FW_INLINE Epilogue(const Arguments& arguments, Place corner)
      : Stream<id>(arguments)..., arguments_(arguments), corner_(corner) {
    (Stream<id>::load_next(start_of(0, corner)), ...);
  }

  /// Finishes a chunk that has been written, and moves on to the one at `next_corner`.
  FW_INLINE void run(Chunk& chunk, Place next_corner) {
#pragma unroll 1
    for (int round = 0; round < rounds; ++round) {
      const bool is_last = round == rounds - 1;
      const Place next = start_of((round + 1) % rounds, is_last ? next_corner : corner_);
      (Stream<id>::begin_round(), ...);
      (Stream<id>::load_next(next), ...);

      u32 sums[steps][lanes];
      Place own = start_of(round, {});
#pragma unroll
      for (int step = 0; step < steps; ++step, own.row += step_rows) chunk.read(sums[step], own);
      if (is_last) chunk.release();
      take_steps(sums, start_of(round, corner_));
    }
    corner_ = next_corner;
  }

 private:
  /// This thread's first place in a round.
  static FW_INLINE Place start_of(u32 round, Place corner) {
    const u32 thread = threadIdx.x % 32, rows_done = round * steps * step_rows;
    return {corner.batch, corner.row + rows_done % Chunk::rows + thread / threads_across,
            corner.column +
                (rows_done / Chunk::rows * threads_across + thread % threads_across) * lanes};
  }

  FW_INLINE void take_steps(const u32 (&sums)[steps][lanes], Place place) {
#pragma unroll
    for (int step = 0; step < steps; ++step, place.row += step_rows) {
      const bool exists =
          place.row < u32(arguments_.rows) && place.column < u32(arguments_.columns);
      Faults faults;
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane) {
        Port ports[port_count + 1];
        ports[port_count] = sums[step][lane];
        (Stream<id>::at(step).to_ports(lane, ports), ...);
        compute(ports, arguments_.scalars, faults, exists);
        (Stream<id>::at(step).from_ports(lane, ports), ...);
      }
      if (exists) (Stream<id>::store(step, place), ...);
    }
  }

  const Arguments& arguments_;
  Place corner_;
};
