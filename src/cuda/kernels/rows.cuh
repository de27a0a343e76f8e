// The skeleton for row programs. A squad takes a row a tile at a time, in `steps` steps, and the
// squads that share a row are its team.
//
// Along rows a squad is `width` threads of a warp, and a thread's lanes are neighbours in the row.
// Across rows a squad is one thread, its lanes are in different rows, and `width` teams lie side by
// side in a block.
//
// A row that is split has a block for each part. Each pass is then a launch, and further launches
// combine the parts' totals in the workspace.

/// In `strides`. It comes after the axes that tell rows apart.
constexpr int reduced_axis = rank - 1;
constexpr int lane_axis = is_across ? reduced_axis - 1 : reduced_axis;
constexpr int step_length = is_across ? 1 : width * lanes;
constexpr int tile_length = steps * step_length;
constexpr int positions = steps * lanes;

/// What one launch of a split row program does. Offsets count bytes of the workspace.
struct Stage {
  i64 pass;
  /// If not 0, it combines this many totals of each team, rather than read the operands.
  i64 count;
  i64 source;
  /// How many totals of each team it leaves.
  i64 parts;
  i64 destination;
};

struct Arguments {
  char* addresses[operand_count];
  /// The spare word is the workspace's address.
  u64 scalars[scalar_words + 1];
  Stage stage;
  i64 unused;
  i64 length;
  i64 teams;
  /// The blocks for one part of every row.
  i64 groups;
  i64 tiles;
  i64 tiles_per_part;
  /// The workspace starts with this much for each pass's final totals.
  i64 totals_bytes;
  /// In teams.
  Divisor extents[reduced_axis];
  i64 strides[operand_count][rank];
};

/// Where a team's rows start.
class Origin {
 public:
  FW_INLINE Origin(const Arguments& arguments, Index team) : arguments_(arguments) {
#pragma unroll
    for (int axis = reduced_axis - 1; axis > 0; --axis) {
      position_[axis] = arguments.extents[axis].peel(team);
    }
    position_[0] = team;
    position_[reduced_axis - 1] *= row_lanes;
  }

  template <int id>
  FW_INLINE char* address() const {
    Index offset = 0;
#pragma unroll
    for (int axis = 0; axis < reduced_axis; ++axis) {
      offset += position_[axis] * Index(arguments_.strides[id][axis]);
    }
    return Fragment<id, 1>::advance(arguments_.addresses[id], offset);
  }

  /// Has L2 fetch the row, if the operand is one that fills its lines.
  template <int id>
  FW_INLINE void prefetch() const {
#if __CUDA_ARCH__ >= 900
    constexpr int chunk = 2048;
    if constexpr (operands[id].group != 0) {
      constexpr int element_bytes = operands[id].fields * operands[id].bits / 8;
      const u64 start = u64(address<id>()), end = (start + arguments_.length * element_bytes) & -16;
      for (u64 at = ((start + 15) & -16) + threadIdx.x * chunk; at < end;
           at += blockDim.x * chunk) {
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(at),
                     "r"(u32(min(end - at, u64(chunk)))));
      }
    }
#endif
  }

 private:
  const Arguments& arguments_;
  Index position_[reduced_axis];
};

/// A thread's elements of one operand: `length` steps of `count` lanes, from element `first` on.
template <int id, int count, int length>
class Strip {
  using Piece = Fragment<id, count>;

 public:
  FW_INLINE Strip(const Arguments& arguments, const Origin& origin, Index first)
      : lane_stride_(Piece::lane_stride(arguments.strides[id][lane_axis])),
        stride_(is_across ? Index(arguments.strides[id][reduced_axis]) : lane_stride_),
        start_(Piece::advance(origin.address<id>(), first * stride_)) {}

  FW_INLINE Piece& at(int step) { return fragments_[step]; }

  /// The row has `left` elements from the step on.
  FW_INLINE void load(int step, Index left) {
    if (left >= (has_stubs ? count : 1)) {
      at(step).load(address(step), lane_stride_);
    } else if constexpr (has_stubs) {
      at(step).load_first(left, address(step), lane_stride_);
    }
  }

  FW_INLINE void store(int step, Index left) {
    if (!has_stubs || left >= count) {
      at(step).store(address(step), lane_stride_);
    } else {
      at(step).store_first(left, address(step), lane_stride_);
    }
  }

 private:
  FW_INLINE char* address(int step) const {
    return Piece::advance(start_, i64(stride_) * (step * step_length));
  }

  Index lane_stride_;
  Index stride_;
  char* start_;
  Piece fragments_[length];
};

/// The values that a thread keeps of one tile. Where it takes several, they wait in shared memory.
class Kept {
  static constexpr int chunk_size =
      positions * sizeof(KeptWord) < 16 ? positions : 16 / sizeof(KeptWord);
  static constexpr int chunks = positions / chunk_size;

  struct alignas(chunk_size * sizeof(KeptWord)) Chunk {
    KeptWord words[chunk_size];
  };

 public:
  FW_INLINE void to_ports(u32 slots, int position, Port* ports) {
#pragma unroll
    for (int slot = 0; slot < kept_count; ++slot) {
      if (slots >> slot & 1) ports[first_kept_port + slot] = at(slot, position);
    }
  }

  FW_INLINE void from_ports(u32 slots, int position, const Port* ports) {
#pragma unroll
    for (int slot = 0; slot < kept_count; ++slot) {
      if (slots >> slot & 1) at(slot, position) = ports[first_kept_port + slot];
    }
  }

  FW_INLINE void fetch(u32 slots, int tile) {
#pragma unroll
    for (int i = 0; is_looped && i < kept_count * chunks; ++i) {
      if (slots >> i / chunks & 1) chunks_[i] = shared_chunk(tile, i);
    }
  }

  FW_INLINE void put_away(u32 slots, int tile) const {
#pragma unroll
    for (int i = 0; is_looped && i < kept_count * chunks; ++i) {
      if (slots >> i / chunks & 1) shared_chunk(tile, i) = chunks_[i];
    }
  }

 private:
  FW_INLINE KeptWord& at(int slot, int position) {
    return chunks_[slot * chunks + position / chunk_size].words[position % chunk_size];
  }

  static FW_INLINE Chunk& shared_chunk(int tile, int i) {
    extern __shared__ uint4 kept_memory[];
    return reinterpret_cast<Chunk*>(
        kept_memory)[(tile * kept_count * chunks + i) * 32 + threadIdx.x % 32];
  }

  Chunk chunks_[kept_count * chunks + 1] = {};
};

/// One thread's share of a team's work.
class Member {
 public:
  /// Threads past the last team repeat its work without storing, since the others wait for them.
  FW_INLINE Member(const Arguments& arguments, Index group, Index part)
      : arguments_(arguments),
        part_(part),
        team_(is_across   ? group * width + threadIdx.x % width
              : has_board ? group
                          : group * (max_threads / width) + threadIdx.x / width),
        exists_((has_board && !is_across) || team_ < Index(arguments.teams)),
        origin_(arguments, exists_ ? team_ : Index(arguments.teams) - 1) {}

  template <int pass = 0>
  FW_INLINE void take_whole_rows() {
    run_row_program<pass>();
    if constexpr (pass < pass_count) {
      learn(sweep<pass>());
      if constexpr (is_persistent && pass == 0) prefetch_next(Program<1>::Operands{});
      take_whole_rows<pass + 1>();
    }
  }

  template <int pass = 0>
  FW_INLINE void take_part() {
    const Stage& stage = arguments_.stage;
    if constexpr (pass + 1 < pass_count) {
      if (stage.pass > pass) {
        if (exists_) learn(total_at<pass>(pass * arguments_.totals_bytes, 0, 1));
        return take_part<pass + 1>();
      }
    }
    if constexpr (has_folds<pass>) {
      const Totals<pass> totals =
          stage.count == 0 ? start_and_sweep<pass>() : gather_totals<pass>();
      if (leads()) total_at<pass>(stage.destination, part_, stage.parts) = totals;
      if (stage.parts > 1) return;
      learn(totals);
    } else {
      start_and_sweep<pass>();
    }
    if (pass + 1 == pass_count && part_ == 0) run_row_program<pass_count>();
  }

 private:
  static FW_INLINE int squad() { return has_board ? threadIdx.x / width : 0; }
  static FW_INLINE int squads() { return (is_across ? max_threads : blockDim.x) / width; }
  static FW_INLINE int place_in_squad() { return is_across ? 0 : threadIdx.x % width; }
  FW_INLINE bool leads() const { return exists_ && squad() == 0 && place_in_squad() == 0; }

  template <int pass>
  FW_INLINE void learn(const Totals<pass>& totals) {
#pragma unroll
    for (int row = 0; row < row_lanes; ++row) totals.to_ports(row, ports_[row]);
  }

  template <int pass>
  FW_INLINE void run_row_program() {
    if (pass < pass_count || leads())
      run_on<Program<3 * pass>>(typename Program<3 * pass>::Operands{});
  }

  template <class Code, int... id>
  FW_INLINE void run_on(Ids<id...>) {
    run_on_rows<Code>(Strip<id, row_lanes, 1>(arguments_, origin_, 0)...);
  }

  template <class Code, class... Strips>
  FW_INLINE void run_on_rows(Strips... strips) {
    (strips.load(0, lanes), ...);
#pragma unroll
    for (int row = 0; row < row_lanes; ++row) {
      (strips.at(0).to_ports(row, ports_[row]), ...);
      Code::run(ports_[row], arguments_.scalars);
      (strips.at(0).from_ports(row, ports_[row]), ...);
    }
    (strips.store(0, lanes), ...);
  }

  template <int pass>
  FW_INLINE Totals<pass> start_and_sweep() {
    run_row_program<pass>();
    return sweep<pass>();
  }

  /// Runs the element program on the team's rows, or on this block's part of them.
  template <int pass>
  FW_INLINE Totals<pass> sweep() {
    const typename Program<3 * pass + 1>::Operands ids;
    if constexpr (!has_board) {
      return take_tile<pass, is_ragged>(0, ids);
    } else {
      const Index first = is_split ? part_ * Index(arguments_.tiles_per_part) : 0;
      const int count = min(Index(arguments_.tiles_per_part), Index(arguments_.tiles) - first);
#pragma unroll 1
      for (int i = squad(); (!is_looped && !is_across) || i < count; i += squads()) {
        const Index tile = first + i;
        const bool is_cut = is_ragged && (!is_looped || tile + 1 == Index(arguments_.tiles));
        const Totals<pass> totals =
            is_cut ? take_tile<pass, true>(tile, ids) : take_tile<pass, false>(tile, ids);
        if constexpr (has_folds<pass>) {
          if (place_in_squad() == 0) Board<pass>::at(i) = totals;
        }
        if (!is_looped) break;
      }
      if constexpr (has_folds<pass>) return Board<pass>::fold(count);
      return {};
    }
  }

  template <int pass, bool is_cut, int... id>
  FW_INLINE Totals<pass> take_tile(Index tile, Ids<id...>) {
    using Code = Program<3 * pass + 1>;
    if (is_across && !exists_) return {};
    const Index first = tile * tile_length + place_in_squad() * lanes;
    kept_.fetch(Code::kept_loads, tile);
    const Totals<pass> totals =
        take_steps<pass>(is_cut ? Index(arguments_.length) - first : tile_length,
                         Strip<id, lanes, steps>(arguments_, origin_, first)...);
    kept_.put_away(Code::kept_stores, tile);
    return totals;
  }

  /// The row has `room` elements from the first step on. All loads are in flight before the first
  /// is used.
  template <int pass, class... Strips>
  FW_INLINE Totals<pass> take_steps(Index room, Strips... strips) {
    using Code = Program<3 * pass + 1>;
    using Single = Totals<pass, 1>;
#pragma unroll
    for (int step = 0; step < steps; ++step) (strips.load(step, room - step * step_length), ...);

    Totals<pass> totals[steps];
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      const Index left = room - step * step_length;
      totals[step] = Totals<pass>::identity();
      if (left <= 0) continue;
      Single singles[lanes];
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane) {
        Port ports[port_count];
#pragma unroll
        for (int i = 0; i < port_count; ++i) ports[i] = ports_[is_across ? lane : 0][i];
        (strips.at(step).to_ports(lane, ports), ...);
        kept_.to_ports(Code::kept_loads, step * lanes + lane, ports);
        Code::run(ports, arguments_.scalars);
        (strips.at(step).from_ports(lane, ports), ...);
        kept_.from_ports(Code::kept_stores, step * lanes + lane, ports);
        if (is_across) totals[step].from_ports(lane, ports);
        singles[lane] = Single::identity();
        if (!has_stubs || lane < left) singles[lane].from_ports(0, ports);
      }
      if constexpr (!is_across) totals[step] = fold_array<lanes>(singles);
      if (exists_) (strips.store(step, left), ...);
    }
    return fold_tile<pass>(totals);
  }

  /// One of the team's `count` totals in the workspace. Neighbouring threads take neighbours.
  template <int pass>
  FW_INLINE Totals<pass>& total_at(i64 offset, i64 position, i64 count) const {
    auto* totals = reinterpret_cast<Totals<pass>*>(arguments_.scalars[scalar_words] + offset);
    return totals[is_across ? position * arguments_.teams + team_ : team_ * count + position];
  }

  /// Combines this block's part of the totals that the launch before it left.
  template <int pass>
  FW_INLINE Totals<pass> gather_totals() const {
    const Stage& stage = arguments_.stage;
    const i64 first = i64(part_) * capacity * gather;
    const int count = min(stage.count - first + gather - 1, i64(capacity * gather)) / gather;
#pragma unroll 1
    for (int i = is_across ? squad() : threadIdx.x; i < count;
         i += is_across ? squads() : blockDim.x) {
      Totals<pass> values[gather];
#pragma unroll
      for (int k = 0; k < gather; ++k) {
        const i64 position = first + i * gather + k;
        values[k] = Totals<pass>::identity();
        if (exists_ && position < stage.count) {
          values[k] = total_at<pass>(stage.source, position, stage.count);
        }
      }
      Board<pass>::at(i) = fold_array<gather>(values);
    }
    return Board<pass>::fold(count);
  }

  /// With no other block on the multiprocessor, memory would stand idle during the later passes.
  template <int... id>
  FW_INLINE void prefetch_next(Ids<id...>) const {
    const Index next = team_ + gridDim.x;
    if (next < Index(arguments_.teams)) (Origin(arguments_, next).prefetch<id>(), ...);
  }

  const Arguments& arguments_;
  Index part_;
  Index team_;
  bool exists_;
  Origin origin_;
  Port ports_[row_lanes][port_count] = {};
  Kept kept_;
};

extern "C" __global__ void __launch_bounds__(max_threads, min_blocks)
    kernel(const __grid_constant__ Arguments arguments) {
  if constexpr (is_split) {
    // Blocks that run together read neighbouring memory.
    const u32 inner = is_across ? arguments.groups : arguments.stage.parts;
    const u32 quick = blockIdx.x % inner, slow = blockIdx.x / inner;
    Member(arguments, is_across ? quick : slow, is_across ? slow : quick).take_part();
  } else if constexpr (is_persistent) {
    for (Index group = blockIdx.x; group < Index(arguments.groups); group += gridDim.x) {
      Member(arguments, group, 0).take_whole_rows();
      // With two boards, each one's barrier keeps the other from being reused early.
      if constexpr (!has_folds<pass_count - 1> && pass_count <= 2) __syncthreads();
    }
  } else {
    Member(arguments, blockIdx.x, 0).take_whole_rows();
  }
}
