// The skeleton for operands in different orders. The loop's axes are dealt into two or three
// groups, each flattened to one index; a block takes a box of those indices, so odd extents waste
// nothing but the last tile. An operand's tag is the group that it is contiguous in. Threads run
// along that group to read or write it, and unless it is group 0, its elements pass through shared
// memory.

struct Arguments {
  char* addresses[operand_count];
  u64 scalars[scalar_words + 1];
  i64 group_sizes[3];
  /// The digits of a block's number: its tile within a patch along each group, then its patch. The
  /// blocks that run together so cover long runs of every operand.
  Divisor patch_tiles[3];
  Divisor patches[2];
  /// Group by group, innermost first.
  Divisor extents[rank];
  i64 strides[operand_count][rank];
};

constexpr int volume = side0 * side1 * side2;

template <int group>
constexpr int side = group == 0   ? side0
                     : group == 1 ? side1
                                  : side2;
template <int group>
constexpr int width = group == 0   ? lanes0
                      : group == 1 ? lanes1
                                   : lanes2;
template <int group>
constexpr int first_axis = group == 0   ? 0
                           : group == 1 ? first_axis1
                           : group == 2 ? first_axis2
                                        : rank;
template <int group>
constexpr int passes = volume / width<group> / block_threads;

struct Point {
  int x, y, z;
};

/// Where the vector numbered `slot` starts, when they are numbered along `group` first.
template <int group>
FW_INLINE Point point_of(u32 slot) {
  constexpr u32 along = side<group> / width<group>, across = side<(group == 0 ? 1 : 0)>;
  const int a = slot % along * width<group>, b = slot / along % across, c = slot / along / across;
  return group == 0 ? Point{a, b, c} : group == 1 ? Point{b, a, c} : Point{b, c, a};
}

/// Threads that lie side by side in every pass. A thread's passes then take consecutive rows, so it
/// reads their offsets as a vector, and a warp beyond the tile's end has nothing to do at all.
template <int group>
constexpr u32 abreast = side<group> / width<group> < 32              ? 32
                        : side<group> / width<group> < block_threads ? side<group> / width<group>
                                                                     : block_threads;

/// Where this thread works in a pass over the tile. The parts of its slot share no bit, and taken
/// apart the middle one is a constant.
template <int group>
FW_INLINE Point point_at(int pass) {
  constexpr u32 row = abreast<group>;
  const u32 thread = threadIdx.x % block_threads;
  const Point a = point_of<group>(thread % row), b = point_of<group>(pass * row);
  const Point c = point_of<group>(thread / row * row * passes<group>);
  return {a.x + b.x + c.x, a.y + b.y + c.y, a.z + b.z + c.z};
}

/// For each operand and each index in the tile, that index's share of the offset. Indices past a
/// group's end repeat its last vector, so loads need no guard.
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
    for (int g = 0; g < 3; ++g) number[g] = arguments.patch_tiles[g].peel(block);
#pragma unroll
    for (int g = 0; g < 3; ++g) {
      const Index patch = g < 2 ? arguments.patches[g].peel(block) : block;
      number[g] += patch * Index(arguments.patch_tiles[g].value);
    }
    lead_ = number[0] == 0 ? halo : 0;
    end_ = {find_offsets<0>(number[0] * (side0 - halo), offsets.x),
            find_offsets<1>(number[1] * side1, offsets.y),
            find_offsets<2>(number[2] * side2, offsets.z)};
    __syncthreads();
  }

  FW_INLINE bool contains(Point p) const { return p.x < end_.x & p.y < end_.y & p.z < end_.z; }

  /// Whether this thread has work when threads run along `group`.
  template <int group>
  FW_INLINE bool employs() const {
    return contains(point_at<group>(0));
  }

  /// Memory is slow to take a sector in two halves. So where the output's rows are misaligned,
  /// tiles overlap by a `halo` of one sector, and the tile that holds a sector's start writes all
  /// of it.
  FW_INLINE bool owns(Point p, const char* address) const {
    if constexpr (halo == 0) return contains(p);
    constexpr int bytes = 32 / (halo > 0 ? halo : 1);
    const u32 sector_start = (lead_ + p.x) * bytes - u32(u64(address)) % 32;
    return contains(p) & sector_start < (lead_ + side0 - halo) * bytes;
  }

  template <int id>
  FW_INLINE Index offset(Point p) const {
    constexpr int still = operands[id].still;
    return (still & 1 ? 0 : offsets_.x[id][p.x]) + (still & 2 ? 0 : offsets_.y[id][p.y]) +
           (still & 4 ? 0 : offsets_.z[id][p.z]);
  }

 private:
  /// Fills in one group's offsets, and returns where in the tile the group ends.
  template <int group>
  FW_INLINE int find_offsets(Index start, Index (*offsets)[side<group>]) const {
    if constexpr (first_axis<group> == rank) return 1;
    const Index size = arguments_.group_sizes[group];
    // Each group starts at another warp, so that they work side by side.
    for (int i = (threadIdx.x + 96 * group) % block_threads; i < side<group>; i += block_threads) {
      Index rest = min(start + i, size - width<group> + i % width<group>);
      Index sums[operand_count] = {};
#pragma unroll
      for (int axis = first_axis<group>; axis < first_axis<group + 1>; ++axis) {
        const Index index =
            axis + 1 < first_axis<group + 1> ? arguments_.extents[axis].peel(rest) : rest;
#pragma unroll
        for (int id = 0; id < operand_count; ++id)
          sums[id] += index * Index(arguments_.strides[id][axis]);
      }
#pragma unroll
      for (int id = 0; id < operand_count; ++id) offsets[id][i] = sums[id];
    }
    return min(size - start, Index(side<group>));
  }

  const Arguments& arguments_;
  const Offsets& offsets_;
  /// The first tile of a row also owns the sectors that start up to this far before it.
  int lead_;
  Point end_;
};

/// One operand's way between memory and the program.
template <int id>
class Route {
  static constexpr int group = operands[id].group, lanes = width<group>;
  static constexpr int bits = operands[id].bits, port = operands[id].first_port;
  static constexpr bool is_staged = group != 0, is_store = operands[id].role == Role::store;
  using Piece = Fragment<id, lanes, is_staged>;

 public:
  FW_INLINE Route(const Arguments& arguments, const Tile& tile)
      : tile_(tile),
        address_(arguments.addresses[id]),
        stride_(Piece::lane_stride(arguments.strides[id][first_axis<group>])) {}

  /// Those that pass through shared memory, or the others.
  template <bool if_staged>
  FW_INLINE void load() {
    if (is_store || is_staged != if_staged) return;
    find_offsets();
#pragma unroll
    for (int pass = 0; pass < passes<group>; ++pass) {
      fragments_[pass].load(Piece::advance(address_, offsets_[pass]), stride_);
    }
  }

  FW_INLINE bool has_work_to_stage() const {
    return is_staged && !is_store && tile_.employs<group>();
  }

  FW_INLINE void stage() {
    if constexpr (is_staged && !is_store) {
#pragma unroll
      for (int i = 0; i < passes<group> * lanes; ++i) {
        Port ports[port_count];
        fragments_[i / lanes].to_ports(i % lanes, ports);
        staged<group>(i / lanes, i % lanes) = ports[port];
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
      for (int i = 0; i < passes<group> * lanes; ++i) {
        Port ports[port_count];
        ports[port] = staged<group>(i / lanes, i % lanes);
        fragments_[i / lanes].from_ports(i % lanes, ports);
        if (i % lanes == lanes - 1) store(i / lanes);
      }
    }
  }

 private:
  /// For all passes at once, so that the reads of the offsets merge into vectors.
  FW_INLINE void find_offsets() {
#pragma unroll
    for (int pass = 0; pass < passes<group>; ++pass)
      offsets_[pass] = tile_.offset<id>(point_at<group>(pass));
  }

  FW_INLINE void store(int pass) {
    char* address = Piece::advance(address_, offsets_[pass]);
    if (tile_.owns(point_at<group>(pass), address)) fragments_[pass].store(address, stride_);
  }

  /// The element in shared memory at a lane of this thread, when threads run along group `order`.
  template <int order>
  static FW_INLINE Unsigned<bits>& staged(int pass, int lane) {
    // The padding spreads a warp that runs along the operand's group over all 32 banks.
    constexpr int per_word = bits <= 8 ? 4 : bits == 16 ? 2 : 1;
    constexpr int padding = (side<group> < 32 ? 32 / side<group> : 1) * per_word;
    // With vectors the warp's rows are `lanes` apart, which takes one more word for each thread.
    constexpr int skew = lanes > 1 && bits < 32 ? per_word : 0;
    constexpr int pitch = side0 + (group == 1 ? padding : 0);
    constexpr int plane = side1 * pitch + (group == 2 ? padding : side1 / lanes * skew);
    const Point p = point_at<order>(pass);
    return elements<side2 * plane + side2 / lanes * skew>()[p.z * plane + p.y * pitch + p.x +
                                                            u32(group == 1 ? p.y : p.z) / lanes *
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

  Index offsets_[passes<group>];
  Piece fragments_[passes<group>];
};

template <class... Routes>
FW_INLINE void run_tile(const Arguments& arguments, const Tile& tile, Routes... routes) {
  (routes.template load<false>(), ...);
  // One branch for them all: loads wait for their data at the end of a branch.
  if ((routes.has_work_to_stage() | ...)) {
    (routes.template load<true>(), ...);
    (routes.stage(), ...);
  }
  __syncthreads();
  if (tile.employs<0>()) {
#pragma unroll
    for (int pass = 0; pass < passes<0>; ++pass) {
      Faults faults;
#pragma unroll
      for (int lane = 0; lane < lanes0; ++lane) {
        Port ports[port_count];
        (routes.to_ports(pass, lane, ports), ...);
        compute(ports, arguments.scalars, faults, tile.contains(point_at<0>(pass)));
        (routes.from_ports(pass, lane, ports), ...);
      }
      (routes.store_directly(pass), ...);
    }
  }
  (routes.unstage(), ...);
}

template <int... id>
FW_INLINE void run(const Arguments& arguments, Ids<id...>) {
  __shared__ Offsets offsets;
  const Tile tile(arguments, offsets);
  run_tile(arguments, tile, Route<id>(arguments, tile)...);
}

extern "C" __global__ void __launch_bounds__(block_threads, resident_blocks)
    kernel(const __grid_constant__ Arguments arguments) {
  wait_for_turn();
  run(arguments, OperandIds{});
}
