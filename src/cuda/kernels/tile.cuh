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

/// The part of a tile that is to be stored.
struct Bounds {
  Point end;
  /// The first tile of a row also takes the sectors that start up to this far before it.
  int lead;

  FW_INLINE bool contain(Point p) const { return p.x < end.x & p.y < end.y & p.z < end.z; }
};

/// Fills in one group's offsets, and returns how many of its indices from this tile's on exist.
template <int group>
FW_INLINE int find_offsets(const Arguments& arguments, Index tile, Index (*offsets)[side<group>]) {
  if constexpr (first_axis<group> == rank) return 1;
  const Index start = tile * (side<group> - (group == 0 ? halo : 0));
  const Index size = arguments.group_sizes[group];
  // Each group starts at another warp, so that they work side by side.
  for (int i = (threadIdx.x + 96 * group) % block_threads; i < side<group>; i += block_threads) {
    Index rest = min(start + i, size - width<group> + i % width<group>);
    Index sums[operand_count] = {};
#pragma unroll
    for (int axis = first_axis<group>; axis < first_axis<group + 1>; ++axis) {
      const Index index =
          axis + 1 < first_axis<group + 1> ? arguments.extents[axis].peel(rest) : rest;
#pragma unroll
      for (int id = 0; id < operand_count; ++id)
        sums[id] += index * Index(arguments.strides[id][axis]);
    }
#pragma unroll
    for (int id = 0; id < operand_count; ++id) offsets[id][i] = sums[id];
  }
  return min(size - start, Index(side<group>));
}

/// One operand's way between memory and the program.
template <int id>
class Route {
  static constexpr int group = operands[id].tag, lanes = width<group>;
  static constexpr int bits = operands[id].bits, port = operands[id].first_port;
  static constexpr bool is_staged = group != 0, is_store = operands[id].role == Role::store;

 public:
  FW_INLINE Route(const Arguments& arguments, const Offsets& offsets)
      : offsets_(offsets),
        address_(arguments.addresses[id]),
        stride_(Fragment<id, lanes>::lane_stride(arguments.strides[id][first_axis<group>])) {}

  FW_INLINE void load(const Bounds& bounds) {
    if (is_store || !bounds.contain(point_at<group>(0))) return;
    find_own_offsets();
#pragma unroll
    for (int pass = 0; pass < passes<group>; ++pass) {
      fragments_[pass].load(address_at(pass), stride_);
    }
  }

  FW_INLINE void stage(const Bounds& bounds) {
    if constexpr (is_staged && !is_store) {
      if (!bounds.contain(point_at<group>(0))) return;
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

  FW_INLINE void store_directly(int pass, const Bounds& bounds) {
    if constexpr (!is_staged && is_store) store(pass, bounds);
  }

  FW_INLINE void unstage(const Bounds& bounds) {
    if constexpr (is_staged && is_store) {
      __syncthreads();
#pragma unroll
      for (int i = 0; i < passes<group> * lanes; ++i) {
        Port ports[port_count];
        ports[port] = staged<group>(i / lanes, i % lanes);
        fragments_[i / lanes].from_ports(i % lanes, ports);
        if (i % lanes == lanes - 1) store(i / lanes, bounds);
      }
    }
  }

 private:
  /// The element in shared memory at a lane of this thread, when threads run along `order`.
  template <int order>
  static FW_INLINE Unsigned<bits>& staged(int pass, int lane) {
    // The padding spreads a warp that runs along the operand's group over all 32 banks.
    constexpr int padding = (side<group> < 32 ? 32 / side<group> : 1) * (bits < 32 ? 32 / bits : 1);
    constexpr int pitch = side0 + (group == 1 ? padding : 0);
    constexpr int plane = side1 * pitch + (group == 2 ? padding : 0);
    const Point p = point_at<order>(pass);
    return elements<side2 * plane>()[p.z * plane + p.y * pitch + p.x +
                                     lane * (order == 0   ? 1
                                             : order == 1 ? pitch
                                                          : plane)];
  }

  template <int count>
  static FW_INLINE Unsigned<bits>* elements() {
    __shared__ __align__(16) Unsigned<bits> storage[count];
    return storage;
  }

  FW_INLINE void store(int pass, const Bounds& bounds) {
    if (pass == 0) find_own_offsets();
    const Point p = point_at<group>(pass);
    char* address = address_at(pass);
    bool is_mine = bounds.contain(p);
    if constexpr (halo > 0) {
      // Memory is slow to take a sector in two halves. So tiles overlap, and the one that holds the
      // start of a sector writes all of it.
      constexpr int bytes = bits / 8 * operands[id].fields;
      const u32 sector_start = (bounds.lead + p.x) * bytes - u32(u64(address)) % 32;
      is_mine &= sector_start < (bounds.lead + side0 - halo) * bytes;
    }
    if (is_mine) fragments_[pass].store(address, stride_);
  }

  /// All at once, so that the reads of shared memory merge into vectors.
  FW_INLINE void find_own_offsets() {
#pragma unroll
    for (int pass = 0; pass < passes<group>; ++pass) {
      const Point p = point_at<group>(pass);
      own_offsets_[pass] = offsets_.x[id][p.x] + offsets_.y[id][p.y] +
                           (first_axis2 < rank ? offsets_.z[id][p.z] : 0);
    }
  }

  FW_INLINE char* address_at(int pass) const {
    return Fragment<id, lanes>::advance(address_, own_offsets_[pass]);
  }

  const Offsets& offsets_;

  char* address_;
  Index stride_;
  Index own_offsets_[passes<group>];
  Fragment<id, lanes> fragments_[passes<group>];
};

template <class... Routes>
FW_INLINE void run_tile(const Arguments& arguments, const Bounds& bounds, Routes... routes) {
  (routes.load(bounds), ...);
  (routes.stage(bounds), ...);
  __syncthreads();
  if (bounds.contain(point_at<0>(0))) {
#pragma unroll
    for (int pass = 0; pass < passes<0>; ++pass) {
#pragma unroll
      for (int lane = 0; lane < lanes0; ++lane) {
        Port ports[port_count];
        (routes.to_ports(pass, lane, ports), ...);
        compute(ports, arguments.scalars);
        (routes.from_ports(pass, lane, ports), ...);
      }
      (routes.store_directly(pass, bounds), ...);
    }
  }
  (routes.unstage(bounds), ...);
}

template <int... id>
FW_INLINE void run(const Arguments& arguments, Ids<id...>) {
  Index block = blockIdx.x, tile[3];
#pragma unroll
  for (int g = 0; g < 3; ++g) tile[g] = arguments.patch_tiles[g].peel(block);
#pragma unroll
  for (int g = 0; g < 3; ++g) {
    tile[g] +=
        (g < 2 ? arguments.patches[g].peel(block) : block) * Index(arguments.patch_tiles[g].value);
  }

  __shared__ Offsets offsets;
  const Bounds bounds{{find_offsets<0>(arguments, tile[0], offsets.x),
                       find_offsets<1>(arguments, tile[1], offsets.y),
                       find_offsets<2>(arguments, tile[2], offsets.z)},
                      tile[0] == 0 ? halo : 0};
  if (bounds.end.x <= 0 || bounds.end.y <= 0 || bounds.end.z <= 0) return;
  __syncthreads();
  run_tile(arguments, bounds, Route<id>(arguments, offsets)...);
}

extern "C" __global__ void __launch_bounds__(block_threads)
    kernel(const __grid_constant__ Arguments arguments) {
  run(arguments, OperandIds{});
}
