// Runs the generated program on one warp's share of a tile: 16 rows of each slab of 64.
//
// The tensor cores leave a thread pairs of sums scattered over the tile. They pass through shared
// memory a chunk at a time, and come back as `lanes` neighbours in a row, so that operands move in
// whole sectors. A round takes `steps` such vectors, one below another, and meanwhile loads the
// next round's operands.

constexpr int slab_rows = 64, warp_rows = 16, chunk_columns = 64;
constexpr int slabs = tile_rows / slab_rows / (takes_turns ? 1 : 2);
/// Of the warp's slabs, laid side by side.
constexpr int warp_columns = slabs * tile_columns;
constexpr int sums_per_thread = warp_rows * warp_columns / 32;

struct Arguments {
  char* addresses[operand_count];
  char* factors[2];
  u64 scalars[scalar_words + 1];
  i64 rows, columns, depth_steps;
  /// These count the tiles of whole clusters.
  i64 row_tiles, column_tiles, tiles, band_tiles;
  /// 1, or 0 for a factor that all batches share.
  i64 batch_steps[2];
  /// Along the batch, the rows and the columns.
  i64 strides[operand_count][3];
};

struct Place {
  u32 batch, row, column;
};

class Chunk {
 public:
  static constexpr int sums_per_thread = warp_rows * chunk_columns / 32;

  FW_INLINE void write(const Sum* sums) {
    const int thread = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < sums_per_thread; i += 2) {
      *reinterpret_cast<uint2*>(at(thread / 4 + i % 4 * 4, i / 4 * 8 + thread % 4 * 2)) = {
          bit_cast<u32>(sums[i]), bit_cast<u32>(sums[i + 1])};
    }
  }

  FW_INLINE void read(u32* sums, u32 row, u32 column) {
#pragma unroll
    for (int i = 0; i < lanes; i += 4) {
      load_words<4 * (lanes < 4 ? lanes : 4)>(sums + i, at(row, column + i));
    }
  }

 private:
  /// Swizzled so that neither side has bank conflicts.
  FW_INLINE char* at(u32 row, u32 column) {
    return reinterpret_cast<char*>(&words_[row][column ^ row % 4 * 8 ^ column / 32 * 4]);
  }

  alignas(16) u32 words_[warp_rows][chunk_columns];
};

constexpr int threads_across = lanes == 1 ? 32 : chunk_columns / lanes;
constexpr int step_rows = 32 / threads_across;

FW_INLINE void prefetch_to_l2(const char* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

template <int id>
class Stream {
  using Piece = Fragment<id, lanes>;
  static constexpr Role role = operands[id].role;
  static constexpr bool is_same_in_rows = operands[id].still != 0;

 public:
  FW_INLINE Stream(const Arguments& arguments, u32 batch)
      : arguments_(arguments), batch_offset_(Index(batch) * Index(arguments.strides[id][0])) {}

  FW_INLINE void prefetch(Place place, int columns) const {
    constexpr bool is_dense =
        operands[id].access == Access::vector || operands[id].access == Access::adjacent;
    if constexpr (role == Role::load && is_dense && !is_same_in_rows && operands[id].bits >= 8 &&
                  prefetch_bytes) {
#pragma unroll
      for (int i = 0; i < columns; i += 8 * prefetch_bytes / operands[id].bits) {
        prefetch_to_l2(address_of(place.row, place.column + i));
      }
    }
  }

  FW_INLINE void load_next(Place place) {
#pragma unroll
    for (int step = 0; step < (is_same_in_rows ? 1 : steps); ++step) {
      next_[step] = {};
      next_[step].load(address_of(place.row + step * step_rows, place.column), lane_stride());
    }
  }

  FW_INLINE void begin_round() {
#pragma unroll
    for (int step = 0; step < steps; ++step)
      now_[step] = role == Role::store ? Piece() : next_[step];
  }

  FW_INLINE Piece& at(int step) { return now_[is_same_in_rows ? 0 : step]; }
  FW_INLINE void store(int step, u32 row, u32 column) {
    at(step).store(address_of(row, column), lane_stride());
  }

 private:
  FW_INLINE Index lane_stride() const { return Piece::lane_stride(arguments_.strides[id][2]); }

  /// Places past the edge read the edge, which spares the loads their branches.
  FW_INLINE char* address_of(u32 row, u32 column) const {
    if constexpr (role != Role::store) {
      row = min(row, u32(arguments_.rows) - 1);
      column = min(column, u32(arguments_.columns) - lanes);
    }
    const Index row_offset = is_same_in_rows ? 0 : Index(row) * Index(arguments_.strides[id][1]);
    char* address = Piece::advance(arguments_.addresses[id],
                                   batch_offset_ + row_offset + Index(column) * lane_stride());
    // The mask changes nothing, but shows the compiler what random values share.
    return operands[id].group != 0 ? reinterpret_cast<char*>(u64(address) & -u64(lanes)) : address;
  }

  const Arguments& arguments_;
  const Index batch_offset_;
  Piece now_[steps];
  Piece next_[steps];
};

template <class Operands>
class Epilogue;

template <int... id>
class Epilogue<Ids<id...>> : Stream<id>... {
  static constexpr int rounds = sums_per_thread / (lanes * steps);
  static constexpr int rounds_per_chunk = Chunk::sums_per_thread / (lanes * steps);

 public:
  /// `corner` is the warp's first place.
  FW_INLINE Epilogue(const Arguments& arguments, Place corner)
      : Stream<id>(arguments, corner.batch)..., arguments_(arguments), corner_(corner) {
    (Stream<id>::load_next(in_result(start_of(0))), ...);
  }

  FW_INLINE void prefetch() const {
    const u32 thread = threadIdx.x % 32;
    const Place start{0, thread % warp_rows, thread / warp_rows * (warp_columns / 2)};
    (Stream<id>::prefetch(in_result(start), warp_columns / 2), ...);
  }

  FW_INLINE void run(const Sum* sums, Chunk& chunk) {
    if (corner_.row >= u32(arguments_.rows)) return;
#pragma unroll 1
    for (int round = 0; round < rounds; ++round) {
      (Stream<id>::begin_round(), ...);
      if (round + 1 < rounds) (Stream<id>::load_next(in_result(start_of(round + 1))), ...);
      // Registers have no addresses, so each chunk has its own copy of the code that writes it.
      __syncwarp();
#pragma unroll
      for (int i = 0; i < rounds / rounds_per_chunk; ++i) {
        if (round == i * rounds_per_chunk) chunk.write(sums + i * Chunk::sums_per_thread);
      }
      __syncwarp();
      take_steps(start_of(round), chunk);
    }
  }

 private:
  /// This thread's first place in a round, within the warp's share.
  static FW_INLINE Place start_of(u32 round) {
    const u32 thread = threadIdx.x % 32, rows_done = round * steps * step_rows;
    return {0, rows_done % warp_rows + thread / threads_across,
            (rows_done / warp_rows * threads_across + thread % threads_across) * lanes};
  }

  FW_INLINE Place in_result(Place own) const {
    return {corner_.batch, corner_.row + own.column / tile_columns * slab_rows + own.row,
            corner_.column + own.column % tile_columns};
  }

  FW_INLINE void take_steps(Place own, Chunk& chunk) {
    u32 sums[steps][lanes];
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      chunk.read(sums[step], own.row + step * step_rows, own.column % chunk_columns);
    }
#pragma unroll
    for (int i = 0; i < steps * lanes; ++i) {
      Port ports[port_count + 1];
      ports[port_count] = sums[i / lanes][i % lanes];
      (Stream<id>::at(i / lanes).to_ports(i % lanes, ports), ...);
      compute(ports, arguments_.scalars);
      (Stream<id>::at(i / lanes).from_ports(i % lanes, ports), ...);
    }
    const Place place = in_result(own);
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      const u32 row = place.row + step * step_rows;
      if (row < u32(arguments_.rows) && place.column < u32(arguments_.columns)) {
        (Stream<id>::store(step, row, place.column), ...);
      }
    }
  }

  const Arguments& arguments_;
  const Place corner_;
};
