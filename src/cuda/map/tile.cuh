// The skeleton for operands in different orders. The loop's axes are divided among two or three
// modes, as in CuTe: each is a run of axes, flattened to one index. A block takes a tile of those
// indices, so odd extents waste nothing but the last tile. Threads read or write an operand along
// the mode in which it is contiguous. Unless that is mode 0, its elements are transposed through
// shared memory.

constexpr int volume = side0 * side1 * side2;

template <int mode>
constexpr int side = mode == 0   ? side0
                     : mode == 1 ? side1
                                 : side2;
template <int mode>
constexpr int width = mode == 0   ? lanes0
                      : mode == 1 ? lanes1
                                  : lanes2;
template <int mode>
constexpr int first_axis = mode == 0   ? 0
                           : mode == 1 ? first_axis1
                           : mode == 2 ? first_axis2
                                       : rank;
template <int mode>
constexpr int passes = volume / width<mode> / block_threads;

struct Point {
  int x, y, z;
};

/// Where the vector numbered `slot` starts, when they are numbered along `mode` first.
template <int mode>
FW_INLINE Point point_of(u32 slot) {
  constexpr u32 along = side<mode> / width<mode>, across = side<(mode == 0 ? 1 : 0)>;
  const int a = slot % along * width<mode>, b = slot / along % across, c = slot / along / across;
  return mode == 0 ? Point{a, b, c} : mode == 1 ? Point{b, a, c} : Point{b, c, a};
}

/// Threads that lie side by side in every pass. A thread's passes then take consecutive rows, so it
/// reads their offsets as a vector, and a warp beyond the tile's end has nothing to do at all.
template <int mode>
constexpr u32 threads_per_row =
    side<mode> / width<mode> < 32              ? 32
    : side<mode> / width<mode> < block_threads ? side<mode> / width<mode>
                                               : block_threads;

/// Where this thread works in a pass over the tile. Its slot is a sum of three terms that share no
/// bit, so each is converted alone, and the middle one is a constant.
template <int mode>
FW_INLINE Point point_at(int pass) {
  constexpr u32 row = threads_per_row<mode>;
  const u32 thread = threadIdx.x % block_threads;
  const Point a = point_of<mode>(thread % row), b = point_of<mode>(pass * row);
  const Point c = point_of<mode>(thread / row * row * passes<mode>);
  return {a.x + b.x + c.x, a.y + b.y + c.y, a.z + b.z + c.z};
}

/// For each operand and each index in the tile, that index's share of the offset. Indices past a
/// mode's end repeat its last vector, so loads need no guard.
struct __align__(16) Offsets {
  Index x[operand_count][side0], y[operand_count][side1], z[operand_count][side2];
};

/// The box of indices that this block takes.
class Tile {
 public:
  FW_INLINE Tile(const Arguments& arguments, Offsets& offsets)
      : arguments_(arguments), offsets_(offsets) {
    Index block = blockIdx.x, number[3];
#pragma unroll
    for (int m = 0; m < 3; ++m) number[m] = divmod(block, arguments.supertile_sides[m]);
#pragma unroll
    for (int m = 0; m < 3; ++m) {
      const Index supertile = m < 2 ? divmod(block, arguments.supertiles[m]) : block;
      number[m] += supertile * Index(arguments.supertile_sides[m].value);
    }
    lead_ = number[0] == 0 ? halo : 0;
    end_ = {find_offsets<0>(number[0] * (side0 - halo), offsets.x),
            find_offsets<1>(number[1] * side1, offsets.y),
            find_offsets<2>(number[2] * side2, offsets.z)};
    __syncthreads();
  }

  FW_INLINE bool contains(Point p) const { return p.x < end_.x & p.y < end_.y & p.z < end_.z; }

  /// Whether this thread has work when threads run along `mode`.
  template <int mode>
  FW_INLINE bool is_active() const {
    return contains(point_at<mode>(0));
  }

  /// Writing a sector in two halves is slow. So where the output's rows are misaligned, tiles
  /// overlap by a `halo` of one sector, and the tile that holds a sector's start writes all of it.
  FW_INLINE bool owns(Point p, const char* address) const {
    if constexpr (halo == 0) return contains(p);
    constexpr int bytes = 32 / (halo > 0 ? halo : 1);
    const u32 sector_start = (lead_ + p.x) * bytes - u32(u64(address)) % 32;
    return contains(p) & sector_start < (lead_ + side0 - halo) * bytes;
  }

  template <int id>
  FW_INLINE Index offset(Point p) const {
    constexpr int broadcast = operands[id].broadcast_modes;
    return (broadcast & 1 ? 0 : offsets_.x[id][p.x]) + (broadcast & 2 ? 0 : offsets_.y[id][p.y]) +
           (broadcast & 4 ? 0 : offsets_.z[id][p.z]);
  }

 private:
  /// Fills in one mode's offsets, and returns where in the tile the mode ends.
  template <int mode>
  FW_INLINE int find_offsets(Index start, Index (*offsets)[side<mode>]) const {
    if constexpr (first_axis<mode> == rank) return 1;
    const Index size = arguments_.mode_sizes[mode];
    // Each mode starts at another warp, so that they work side by side.
    for (int i = (threadIdx.x + 96 * mode) % block_threads; i < side<mode>; i += block_threads) {
      Index rest = min(start + i, size - width<mode> + i % width<mode>);
      Index sums[operand_count] = {};
#pragma unroll
      for (int axis = first_axis<mode>; axis < first_axis<mode + 1>; ++axis) {
        const Index index =
            axis + 1 < first_axis<mode + 1> ? divmod(rest, arguments_.extents[axis]) : rest;
#pragma unroll
        for (int id = 0; id < operand_count; ++id)
          sums[id] += index * Index(arguments_.strides[id][axis]);
      }
#pragma unroll
      for (int id = 0; id < operand_count; ++id) offsets[id][i] = sums[id];
    }
    return min(size - start, Index(side<mode>));
  }

  const Arguments& arguments_;
  const Offsets& offsets_;
  /// The first tile of a row also owns the sectors that start up to this far before it.
  int lead_;
  Point end_;
};

/// Moves one operand between memory and the program.
template <int id>
class TileOperand {
  static constexpr int mode = operands[id].mode, lanes = width<mode>;
  static constexpr int bits = operands[id].bits, port = operands[id].first_port;
  static constexpr bool is_staged = mode != 0, is_store = operands[id].role == Role::store;
  using OperandFragment = Fragment<id, lanes, is_staged>;

 public:
  FW_INLINE TileOperand(const Arguments& arguments, const Tile& tile)
      : tile_(tile),
        address_(arguments.addresses[id]),
        stride_(OperandFragment::lane_stride(arguments.strides[id][first_axis<mode>])) {}

  /// Loads the operand if `if_staged` says whether it passes through shared memory.
  template <bool if_staged>
  FW_INLINE void load() {
    if (is_store || is_staged != if_staged) return;
    find_offsets();
#pragma unroll
    for (int pass = 0; pass < passes<mode>; ++pass) {
      fragments_[pass].load(OperandFragment::advance(address_, offsets_[pass]), stride_);
    }
  }

  FW_INLINE bool has_work_to_stage() const {
    return is_staged && !is_store && tile_.is_active<mode>();
  }

  FW_INLINE void stage() {
    if constexpr (is_staged && !is_store) {
#pragma unroll
      for (int i = 0; i < passes<mode> * lanes; ++i) {
        Port ports[port_count];
        fragments_[i / lanes].to_ports(i % lanes, ports);
        staged<mode>(i / lanes, i % lanes) = ports[port];
      }
    }
  }

  FW_INLINE void to_ports(int pass, int lane, Port* ports) {
    if constexpr (!is_staged) fragments_[pass].to_ports(lane, ports);
    if constexpr (is_staged && !is_store) ports[port] = staged<0>(pass, lane);
  }

  FW_INLINE void from_ports(int pass, int lane, const Port* ports) {
    if constexpr (!is_staged) fragments_[pass].from_ports(lane, ports);
    if constexpr (is_staged && is_store) staged<0>(pass, lane) = ports[port];
  }

  FW_INLINE void store_directly(int pass) {
    if constexpr (!is_staged && is_store) {
      if (pass == 0) find_offsets();
      store(pass);
    }
  }

  FW_INLINE void unstage() {
    if constexpr (is_staged && is_store) {
      __syncthreads();
      find_offsets();
#pragma unroll
      for (int i = 0; i < passes<mode> * lanes; ++i) {
        Port ports[port_count];
        ports[port] = staged<mode>(i / lanes, i % lanes);
        fragments_[i / lanes].from_ports(i % lanes, ports);
        if (i % lanes == lanes - 1) store(i / lanes);
      }
    }
  }

 private:
  /// For all passes at once, so that the reads of the offsets merge into vectors.
  FW_INLINE void find_offsets() {
#pragma unroll
    for (int pass = 0; pass < passes<mode>; ++pass)
      offsets_[pass] = tile_.offset<id>(point_at<mode>(pass));
  }

  FW_INLINE void store(int pass) {
    char* address = OperandFragment::advance(address_, offsets_[pass]);
    if (tile_.owns(point_at<mode>(pass), address)) fragments_[pass].store(address, stride_);
  }

  /// The element in shared memory at a lane of this thread, when threads run along mode `order`.
  template <int order>
  static FW_INLINE Unsigned<bits>& staged(int pass, int lane) {
    // The padding spreads a warp that runs along the operand's mode over all 32 banks.
    constexpr int per_word = bits <= 8 ? 4 : bits == 16 ? 2 : 1;
    constexpr int padding = (side<mode> < 32 ? 32 / side<mode> : 1) * per_word;
    // With vectors the warp's rows are `lanes` apart, which takes one more word for each thread.
    constexpr int skew = lanes > 1 && bits < 32 ? per_word : 0;
    constexpr int pitch = side0 + (mode == 1 ? padding : 0);
    constexpr int plane = side1 * pitch + (mode == 2 ? padding : side1 / lanes * skew);
    const Point p = point_at<order>(pass);
    return elements<side2 * plane + side2 / lanes * skew>()[p.z * plane + p.y * pitch + p.x +
                                                            u32(mode == 1 ? p.y : p.z) / lanes *
                                                                skew +
                                                            lane * (order == 0   ? 1
                                                                    : order == 1 ? pitch
                                                                                 : plane)];
  }

  template <int count>
  static FW_INLINE Unsigned<bits>* elements() {
    __shared__ __align__(16) Unsigned<bits> storage[count];
    return storage;
  }

  const Tile& tile_;
  char* address_;
  Index stride_;

  Index offsets_[passes<mode>];
  OperandFragment fragments_[passes<mode>];
};

template <class... TileOperands>
FW_INLINE void run_tile(const Arguments& arguments, const Tile& tile,
                        TileOperands... tile_operands) {
  (tile_operands.template load<false>(), ...);
  // One branch for them all: loads wait for their data at the end of a branch.
  if ((tile_operands.has_work_to_stage() | ...)) {
    (tile_operands.template load<true>(), ...);
    (tile_operands.stage(), ...);
  }
  __syncthreads();
  if (tile.is_active<0>()) {
#pragma unroll
    for (int pass = 0; pass < passes<0>; ++pass) {
      run_lanes<Code, lanes0>(
          arguments.scalars,
          [&](int lane, Port* ports) {
            (tile_operands.to_ports(pass, lane, ports), ...);
            return tile.contains(point_at<0>(pass));
          },
          [&](int lane, const Port* ports) { (tile_operands.from_ports(pass, lane, ports), ...); });
      (tile_operands.store_directly(pass), ...);
    }
  }
  (tile_operands.unstage(), ...);
}

template <int... id>
FW_INLINE void run(const Arguments& arguments, Ids<id...>) {
  __shared__ Offsets offsets;
  const Tile tile(arguments, offsets);
  grid_dependency_sync();
  run_tile(arguments, tile, TileOperand<id>(arguments, tile)...);
}

extern "C" __global__ void __launch_bounds__(block_threads, resident_blocks)
    kernel(const __grid_constant__ Arguments arguments) {
  run(arguments, OperandIds{});
}
