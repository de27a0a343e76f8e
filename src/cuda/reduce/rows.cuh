// The skeleton for row programs. A squad takes a row a tile at a time, in `steps` steps, and the
// squads that share a row are its team.
//
// Along rows a squad is `width` threads of a warp, and a thread's lanes are neighbours in the row.
// Across rows a squad is one thread, its lanes are in different rows, and `width` teams lie side by
// side in a block.
//
// Values kept between passes stay in registers. On Hopper a team can fill a cluster of blocks,
// whose registers hold a long row.
//
// A row that is split has a block for each part. Each pass is then a launch, and further launches
// combine the parts' totals in the workspace.

/// In `strides`. It comes after the axes that tell rows apart.
constexpr int reduced_axis = rank - 1;
constexpr int lane_axis = is_across ? reduced_axis - 1 : reduced_axis;
constexpr int tile_length = steps * step_length;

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
  /// Across rows, the neighbouring tiles that one squad takes.
  i64 run;
  /// How far ahead a cluster prefetches.
  i64 teams_ahead;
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

 private:
  const Arguments& arguments_;
  Index position_[reduced_axis];
};

/// A thread's elements of one operand: `length` steps of `count` lanes, from element `first` on.
template <int id, int count, int length>
class Strip {
  // Across rows, a warp's single elements may be only part of a line.
  using Piece = Fragment<id, count, is_across && count == 1>;
  using Count = Unsigned<8 * sizeof(Index)>;
  static constexpr int repeat = operands[id].repeat;

 public:
  FW_INLINE Strip(const Arguments& arguments, const Origin& origin, Index first)
      : lane_stride_(Piece::lane_stride(arguments.strides[id][lane_axis])),
        stride_(is_across || repeat > 1 ? Index(arguments.strides[id][reduced_axis])
                                        : lane_stride_),
        phase_(Count(first) % repeat),
        start_(Piece::advance(origin.address<id>(), Index(Count(first) / repeat) * stride_)) {}

  FW_INLINE Piece& at(int step) { return fragments_[step]; }

  /// The row has `left` elements from the step on.
  FW_INLINE void load(int step, Index left) {
    if constexpr (operands[id].access == Access::shifted) {
      at(step).load_around(left, address(step));
    } else if (left >= (has_stubs ? count : 1)) {
      at(step).load(start_, lane_stride_, offset(step));
    } else if constexpr (has_stubs) {
      at(step).load_first(left, address(step), lane_stride_);
    }
  }

  FW_INLINE void prefetch() const {
    if (operands[id].group != 0) asm volatile("prefetch.global.L2 [%0];" ::"l"(start_));
  }

  FW_INLINE void store(int step, Index left) {
    if (left >= (has_stubs ? count : 1)) {
      at(step).store(address(step), lane_stride_);
    } else if constexpr (has_stubs) {
      at(step).store_first(left, address(step), lane_stride_);
    }
  }

 private:
  FW_INLINE char* address(int step) const { return Piece::advance(start_, offset(step)); }

  FW_INLINE i64 offset(int step) const {
    const int distance = step * step_length;
    const int strides = distance / repeat + (phase_ + distance % repeat) / repeat;
    return i64(stride_) * strides;
  }

  Index lane_stride_;
  Index stride_;
  u32 phase_;
  char* start_;
  Piece fragments_[length];
};

/// The values that a thread keeps from one pass for a later one. It then takes only one tile.
class Kept {
 public:
  FW_INLINE void to_ports(u32 slots, int position, Port* ports) const {
#pragma unroll
    for (int slot = 0; slot < kept_count; ++slot) {
      if (slots >> slot & 1) ports[first_kept_port + slot] = words_[slot][position];
    }
  }

  FW_INLINE void from_ports(u32 slots, int position, const Port* ports) {
#pragma unroll
    for (int slot = 0; slot < kept_count; ++slot) {
      if (slots >> slot & 1) words_[slot][position] = ports[first_kept_port + slot];
    }
  }

 private:
  KeptWord words_[kept_count + 1][steps * lanes] = {};
};

/// One thread's share of a team's work.
class Member {
 public:
  /// Threads past the last team repeat its work without storing, since the others wait for them.
  FW_INLINE Member(const Arguments& arguments, Index group, Index part)
      : arguments_(arguments),
        part_(part),
        squad_(find_squad()),
        team_(group * teams_in_block + (is_across   ? threadIdx.x % width
                                        : has_board ? 0
                                                    : threadIdx.x / width)),
        exists_(teams_in_block == 1 || team_ < Index(arguments.teams)),
        origin_(arguments, exists_ ? team_ : Index(arguments.teams) - 1) {}

  template <int pass = 0, bool falls_back = false>
  FW_INLINE void take_whole_rows() {
    if constexpr (has_fallback && pass == deciding_pass && !falls_back) {
      if (__builtin_expect(decide(), false)) return take_whole_rows<usual_count, true>();
    }
    if constexpr (pass < (falls_back ? pass_count : usual_count)) {
      learn(start_and_sweep<pass>());
      take_whole_rows<pass + 1, falls_back>();
    } else {
      store_rows<falls_back>();
    }
  }

  /// Every pass has its launches, in which the blocks that do not take it only decide so.
  template <int pass = 0>
  FW_INLINE void take_part(bool falls_back = false) {
    const Stage& stage = arguments_.stage;
    if constexpr (has_fallback && pass == deciding_pass) falls_back = decide();
    if constexpr (pass + 1 < pass_count) {
      if (stage.pass > pass) {
        if (exists_) learn(total_at<pass>(pass * arguments_.totals_bytes, 0, 1));
        return take_part<pass + 1>(falls_back);
      }
    }
    if (pass < deciding_pass || falls_back == (pass >= usual_count)) take_part_of<pass>();
    if (pass + 1 < pass_count || part_ != 0 || (has_folds<pass> && stage.parts > 1)) return;
    falls_back ? store_rows<has_fallback>() : store_rows<false>();
  }

 private:
  static constexpr bool has_fallback = usual_count < pass_count;

  static FW_INLINE int squads() { return blockDim.x / width; }
  static FW_INLINE int place_in_squad() { return is_across ? 0 : threadIdx.x % width; }
  FW_INLINE bool leads() const { return exists_ && squad_ == 0 && place_in_squad() == 0; }

  static FW_INLINE int find_squad() {
    if constexpr (!has_board) return 0;
    return is_across ? threadIdx.x / width : rank_in_cluster() * squads() + warp_number();
  }

  template <int pass>
  FW_INLINE void learn(const Totals<pass>& totals) {
#pragma unroll
    for (int row = 0; row < row_lanes; ++row) totals.to_ports(row, ports_[row]);
  }

  template <int pass>
  FW_INLINE void take_part_of() {
    if constexpr (has_folds<pass>) {
      const Stage& stage = arguments_.stage;
      const Totals<pass> totals =
          stage.count == 0 ? start_and_sweep<pass>() : gather_totals<pass>();
      if (leads()) total_at<pass>(stage.destination, part_, stage.parts) = totals;
      learn(totals);
    } else {
      start_and_sweep<pass>();
    }
  }

  template <int number>
  FW_INLINE void run_row_program() {
    run_on<Program<number>>(typename Program<number>::Operands{});
  }

  template <bool falls_back>
  FW_INLINE void store_rows() {
    if (leads()) run_row_program<3 * pass_count + falls_back>();
  }

  /// Whether to take the fallback. Threads that wait for each other in a pass get the same answer.
  template <int number = 3 * pass_count + 2>
  FW_INLINE bool decide() {
    run_row_program<number>();
    bool is_needed = false;
#pragma unroll
    for (int row = 0; row < row_lanes; ++row)
      is_needed |= exists_ && ports_[row][decision_port] != 0;
    if constexpr (is_across && has_board) return __syncthreads_or(is_needed);
    if constexpr (!is_across && !has_board) return __any_sync(~0U, is_needed);
    return is_needed;
  }

  template <class Code, int... id>
  FW_INLINE void run_on(Ids<id...>) {
    run_on_rows<Code>(Strip<id, row_lanes, 1>(arguments_, origin_, 0)...);
  }

  template <class Code, class... Strips>
  FW_INLINE void run_on_rows(Strips... strips) {
    (strips.load(0, lanes), ...);
    Faults faults;
#pragma unroll
    for (int row = 0; row < row_lanes; ++row) {
      (strips.at(0).to_ports(row, ports_[row]), ...);
      Code::run(ports_[row], arguments_.scalars, faults, exists_);
      (strips.at(0).from_ports(row, ports_[row]), ...);
    }
    (strips.store(0, lanes), ...);
  }

  template <int pass>
  FW_INLINE Totals<pass> start_and_sweep() {
    run_row_program<3 * pass>();
    return sweep<pass>();
  }

  /// Runs the element program on the team's rows, or on this block's part of them.
  template <int pass>
  FW_INLINE Totals<pass> sweep() {
    const Index first = is_split ? part_ * Index(arguments_.tiles_per_part) : 0;
    const int count = min(Index(arguments_.tiles_per_part), Index(arguments_.tiles) - first);
    int posts = count;
    if constexpr (!is_looped) {
      const Totals<pass> totals = take_tile<pass>(squad_);
      if constexpr (!has_board) return totals;
      post(squad_, totals);
    } else if constexpr (is_across) {
      const int run = arguments_.run, start = squad_ * run;
      const Totals<pass> totals = fold_run<pass>(
          min(run, count - start), [&](int i) { return take_tile<pass>(first + start + i); });
      if constexpr (!has_board) return totals;
      post(squad_, totals);
      posts = squads();
    } else {
#pragma unroll 1
      for (int i = squad_; i < count; i += squads()) {
        const int next = i + squads();
        if (pass == 0 && next < count) prefetch(team_, first + next, Program<1>::Operands{});
        post(i, take_tile<pass>(first + i));
      }
    }
    if constexpr (has_board && has_folds<pass>) return Board<pass>::fold(posts);
    return {};
  }

  template <int pass>
  FW_INLINE void post(int position, const Totals<pass>& totals) const {
    if constexpr (cluster_blocks > 1 && pass == 0) {
      // Its blocks all wait for memory at once, so L2 fetches a later cluster's row.
      prefetch(team_ + Index(arguments_.teams_ahead), squad_, Program<1>::Operands{});
      wait_for_cluster();
    }
    if constexpr (has_board && has_folds<pass>) Board<pass>::post(position, totals);
  }

  template <int pass>
  FW_INLINE Totals<pass> take_tile(Index tile) {
    if (is_across && !exists_) return {};
    const typename Program<3 * pass + 1>::Operands ids;
    const Index room = Index(arguments_.length) - tile * tile_length;
    // Whole tiles have code of their own, with no tests.
    if (is_ragged && (!(has_board || is_looped) || room < tile_length)) {
      return room > 0 ? take_tile<pass, true>(tile, room, ids) : Totals<pass>::identity();
    }
    return take_tile<pass, false>(tile, tile_length, ids);
  }

  template <int pass, bool is_cut, int... id>
  FW_INLINE Totals<pass> take_tile(Index tile, Index room, Ids<id...>) {
    const Index first = tile * tile_length + place_in_squad() * lanes;
    return take_steps<pass, is_cut>(room, Strip<id, lanes, steps>(arguments_, origin_, first)...);
  }

  /// The row has `room` elements from the tile's start on. All loads are in flight before the first
  /// is used.
  template <int pass, bool is_cut, class... Strips>
  FW_INLINE Totals<pass> take_steps(Index room, Strips... strips) {
    const auto left_at = [&](int step) {
      return is_cut ? room - place_in_squad() * lanes - step * step_length : lanes;
    };
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      (strips.load(step, left_at(step)), ...);
    }
    // A branch for each step would keep them from overlapping. Short of registers, the compiler
    // would even move the first pass's loads behind the branches.
    constexpr bool branches = is_cut && steps >= 4 && (pass > 0 || kept_count == 0);
    constexpr int share = branches ? steps / 4 : steps;
    // Blanking many lanes costs as much as folding them, and only the row's last step needs it.
    constexpr bool spares_whole_steps = is_cut && has_stubs && lanes >= 8 && !is_looped;
    return fold_steps<pass, share>(room, [&](int step) {
      if (spares_whole_steps && room >= (step + 1) * step_length)
        return take_step<pass, false>(step, lanes, strips...);
      return take_step<pass, is_cut>(step, left_at(step), strips...);
    });
  }

  template <int pass, bool is_cut, class... Strips>
  FW_INLINE Totals<pass> take_step(int step, Index left, Strips&... strips) {
    using Code = Program<3 * pass + 1>;
    Totals<pass> totals = {};
    Totals<pass, 1> singles[lanes] = {};
    Faults faults;
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
      Port ports[port_count];
#pragma unroll
      for (int i = 0; i < port_count; ++i) ports[i] = ports_[is_across ? lane : 0][i];
      (strips.at(step).to_ports(lane, ports), ...);
      kept_.to_ports(Code::kept_loads, step * lanes + lane, ports);
      Code::run(ports, arguments_.scalars, faults,
                exists_ && (!is_cut || (has_stubs ? lane : 0) < left));
      (strips.at(step).from_ports(lane, ports), ...);
      kept_.from_ports(Code::kept_stores, step * lanes + lane, ports);
      is_across ? totals.from_ports(lane, ports) : singles[lane].from_ports(0, ports);
      if (is_cut && has_stubs) singles[lane].blank_unless(lane < left);
    }
    if constexpr (!is_across) totals = fold_array<lanes>(singles);
    if (is_cut && !has_stubs) totals.blank_unless(left > 0);
    if (exists_) (strips.store(step, left), ...);
    return totals;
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
    for (int i = is_across ? squad_ : threadIdx.x; i < count;
         i += is_across ? squads() : blockDim.x) {
      const Index position = first + i * gather, left = exists_ ? stage.count - position : 0;
      const Totals<pass>* next = &total_at<pass>(stage.source, position, stage.count);
      Totals<pass> values[gather];
#pragma unroll
      for (int k = 0; k < gather; ++k, next += is_across ? arguments_.teams : 1) {
        values[k] = Totals<pass>::identity();
        if (k < left) values[k] = *next;
      }
      Board<pass>::at(i) = fold_array<gather>(values);
    }
    return Board<pass>::fold(count);
  }

  template <int... id>
  FW_INLINE void prefetch(Index team, Index tile, Ids<id...>) const {
    const Index first = tile * tile_length + place_in_squad() * (tile_length / width);
    if (team >= Index(arguments_.teams) || first >= Index(arguments_.length)) return;
    (Strip<id, 1, 1>(arguments_, Origin(arguments_, team), first).prefetch(), ...);
  }

  const Arguments& arguments_;
  Index part_;
  int squad_;
  Index team_;
  bool exists_;
  Origin origin_;
  Port ports_[row_lanes][port_count] = {};
  Kept kept_;
};

extern "C" __global__ void __launch_bounds__(max_threads, min_blocks) FW_CLUSTER
    kernel(const __grid_constant__ Launch<Arguments> launch) {
  u32 block = blockIdx.x;
  const Arguments& arguments = launch.member_of(block);
  wait_for_turn();
  if constexpr (is_split) {
    // Blocks that run together read neighbouring memory.
    const u32 inner = is_across ? arguments.groups : arguments.stage.parts;
    const u32 quick = block % inner, slow = block / inner;
    Member(arguments, is_across ? quick : slow, is_across ? slow : quick).take_part();
  } else {
    if constexpr (cluster_blocks > 1) {
      if (threadIdx.x == 0) open_boards();
      __syncwarp();
      arrive_in_cluster();
    }
    Member(arguments, block / cluster_blocks, 0).take_whole_rows();
  }
}
