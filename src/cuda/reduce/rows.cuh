// The skeleton for row programs. A subwarp takes a row a tile at a time, in `steps` steps. Several
// subwarps may share a row.
//
// Along rows, a subwarp is `width` threads of a warp, and a thread's lanes are neighbours in the
// row. Across rows, a subwarp is one thread, and `width` threads lie side by side in a block. A
// thread's lanes are then in neighbouring rows, which count as one in the numbering of rows.
//
// Values kept between passes stay in registers. From Hopper on, the registers of a cluster of
// blocks can hold a long row.
//
// A row that is split has a block for each part. Each pass is then a launch, and further launches
// combine the partial results in the workspace. Each of those launches is a stage.

using PrefetchedIds = Program<passes[0].element_program>::Operands;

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

/// One thread's share of the work on a row.
class RowThread {
 public:
  /// Threads past the last row repeat its work without storing, since the others wait for them.
  FW_INLINE RowThread(const Arguments& arguments, Index row_block, Index part, int turn = 0)
      : arguments_(arguments),
        part_(part),
        subwarp_(find_subwarp()),
        row_(row_block * rows_per_block + (is_across             ? threadIdx.x % width
                                           : has_shared_partials ? 0
                                                                 : threadIdx.x / width)),
        in_bounds_(rows_per_block == 1 || row_ < Index(arguments.rows)),
        origin_(arguments, in_bounds_ ? row_ : Index(arguments.rows) - 1, turn) {
    grid_dependency_sync();
    if constexpr (summed_rows > 1) {
      in_bounds_ &= origin_.rows_left() > 0;
      // Its block has no other row to keep memory busy meanwhile.
      if (origin_.rows_left() > 1) prefetch(row_, turn + 1, subwarp_, OperandIds{});
    }
  }

  template <int pass = 0, bool falls_back = false>
  FW_INLINE void take_whole_rows() {
    if constexpr (has_fallback && pass == deciding_pass && !falls_back) {
      if (__builtin_expect(decide(), false)) return take_whole_rows<usual_count, true>();
    }
    if constexpr (pass < (falls_back ? pass_count : usual_count)) {
      set_totals(run_pass<pass>());
      take_whole_rows<pass + 1, falls_back>();
    } else {
      store_rows<falls_back>();
    }
  }

  /// Every pass is launched, whether or not a row takes the fallback. A block that skips the pass
  /// only decides so.
  template <int pass = 0>
  FW_INLINE void take_part(bool falls_back = false) {
    if constexpr (has_fallback && pass == deciding_pass) falls_back = decide();
    if constexpr (pass + 1 < pass_count) {
      if (arguments_.stage_pass > pass) {
        if (in_bounds_) set_totals(total_at<pass>(pass * arguments_.totals_bytes, 0, 1));
        return take_part<pass + 1>(falls_back);
      }
    }
    if (pass < deciding_pass || falls_back == (pass >= usual_count)) take_part_of<pass>();
    if (pass + 1 < pass_count || part_ != 0 ||
        (has_accumulators<pass> && arguments_.stage_parts > 1))
      return;
    falls_back ? store_rows<has_fallback>() : store_rows<false>();
  }

 private:
  static constexpr bool has_fallback = usual_count < pass_count;

  static FW_INLINE int subwarps() { return blockDim.x / width; }
  static FW_INLINE int rank_in_subwarp() { return is_across ? 0 : threadIdx.x % width; }
  FW_INLINE bool is_leader() const { return in_bounds_ && subwarp_ == 0 && rank_in_subwarp() == 0; }

  static FW_INLINE int find_subwarp() {
    if constexpr (!has_shared_partials) return 0;
    return is_across ? threadIdx.x / width : rank_in_cluster() * subwarps() + warp_index();
  }

  template <int pass>
  FW_INLINE void set_totals(const Accumulators<pass>& totals) {
#pragma unroll
    for (int lane = 0; lane < row_lanes; ++lane) totals.to_ports(lane, ports_[lane]);
  }

  template <int pass>
  FW_INLINE void take_part_of() {
    if constexpr (has_accumulators<pass>) {
      const Accumulators<pass> totals =
          arguments_.stage_count == 0 ? run_pass<pass>() : reduce_partials<pass>();
      if (is_leader())
        total_at<pass>(arguments_.stage_destination, part_, arguments_.stage_parts) = totals;
      set_totals(totals);
    } else {
      run_pass<pass>();
    }
  }

  template <int number>
  FW_INLINE void run_row_program() {
    run_on<Program<number>>(typename Program<number>::Operands{});
  }

  template <bool falls_back>
  FW_INLINE void store_rows() {
    if (is_leader()) run_row_program<falls_back ? last_fallback_program : last_program>();
  }

  /// Whether to take the fallback. Threads that wait for each other in a pass get the same answer.
  template <int number = deciding_program>
  FW_INLINE bool decide() {
    run_row_program<number>();
    bool is_needed = false;
#pragma unroll
    for (int lane = 0; lane < row_lanes; ++lane)
      is_needed |= in_bounds_ && ports_[lane][decision_port] != 0;
    if constexpr (is_across && has_shared_partials) return __syncthreads_or(is_needed);
    if constexpr (!is_across && !has_shared_partials) return __any_sync(~0U, is_needed);
    return is_needed;
  }

  template <class Code, int... id>
  FW_INLINE void run_on(Ids<id...>) {
    run_on_rows<Code>(OperandTile<id, row_lanes, 1>(arguments_, origin_, 0)...);
  }

  template <class Code, class... OperandTiles>
  FW_INLINE void run_on_rows(OperandTiles... tiles) {
    (tiles.load(0, lanes), ...);
    Effects effects;
#pragma unroll
    for (int lane = 0; lane < row_lanes; ++lane) {
      (tiles.at(0).to_ports(lane, ports_[lane]), ...);
      Code::run(ports_[lane], arguments_.scalars, effects, in_bounds_, lane);
      (tiles.at(0).from_ports(lane, ports_[lane]), ...);
    }
    (tiles.store(0, lanes), ...);
  }

  template <int pass>
  FW_INLINE Accumulators<pass> run_pass() {
    run_row_program<passes[pass].row_program>();
    return run_elements<pass>();
  }

  /// Runs the element program on the row, or on this block's part of it.
  template <int pass>
  FW_INLINE Accumulators<pass> run_elements() {
    const Index first = is_split ? part_ * Index(arguments_.tiles_per_part) : 0;
    const int count = min(Index(arguments_.tiles_per_part), Index(arguments_.tiles) - first);
    int partials = count;
    if constexpr (!is_looped) {
      const Accumulators<pass> totals = take_tile<pass>(subwarp_);
      if constexpr (!has_shared_partials) return totals;
      store_partial(subwarp_, totals);
    } else if constexpr (is_across) {
      const int share = arguments_.tiles_per_thread, start = subwarp_ * share;
      const Accumulators<pass> totals = reduce_tiles<pass>(
          min(share, count - start), [&](int i) { return take_tile<pass>(first + start + i); });
      if constexpr (!has_shared_partials) return totals;
      store_partial(subwarp_, totals);
      partials = subwarps();
    } else {
#pragma unroll 1
      for (int i = subwarp_; i < count; i += subwarps()) {
        const int next = i + subwarps();
        if (pass == 0 && next < count) prefetch(row_, 0, first + next, PrefetchedIds{});
        store_partial(i, take_tile<pass>(first + i));
      }
    }
    if constexpr (has_shared_partials && has_accumulators<pass>)
      return SharedReduce<pass>::reduce(partials);
    return {};
  }

  template <int pass>
  FW_INLINE void store_partial(int position, const Accumulators<pass>& totals) const {
    if constexpr (cluster_blocks > 1 && pass == 0) {
      // Its blocks all wait for memory at once, so L2 fetches a later cluster's row.
      prefetch(row_ + Index(arguments_.prefetch_distance), 0, subwarp_, PrefetchedIds{});
      wait_for_cluster();
    }
    if constexpr (has_shared_partials && has_accumulators<pass>)
      SharedReduce<pass>::store_partial(position, totals);
  }

  template <int pass>
  FW_INLINE Accumulators<pass> take_tile(Index tile) {
    if (is_across && !in_bounds_) return {};
    const typename Program<passes[pass].element_program>::Operands ids;
    const Index remaining = Index(arguments_.length) - tile * tile_length;
    const Index first = tile * tile_length + rank_in_subwarp() * lanes;
    if constexpr (pass >= usual_count) {
      return take_steps_in_a_loop<pass>(first, remaining, ids);
    } else {
      // Whole tiles have code of their own, with no tests.
      if constexpr (!has_partial_tile || (!has_gaps && (has_shared_partials || is_looped))) {
        if (!has_partial_tile || remaining >= tile_length)
          return take_steps<pass, false>(first, tile_length, ids);
      }
      if constexpr (has_partial_tile) {
        if (remaining > 0) return take_steps<pass, true>(first, remaining, ids);
      }
      return Accumulators<pass>::identity();
    }
  }

  /// Of the row's elements from a thread's `step` on, those that precede its end or a gap.
  FW_INLINE Index left_at(int step, Index first, Index remaining) const {
    if (has_gaps) return left_before_gap(arguments_, first + step * step_length);
    return remaining - rank_in_subwarp() * lanes - step * step_length;
  }

  /// A fallback is rare, so it is made quick to compile.
  template <int pass, int... id>
  FW_INLINE Accumulators<pass> take_steps_in_a_loop(Index first, Index remaining, Ids<id...>) {
    StepTree<pass> tree;
    Accumulators<pass> totals;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      totals = tree.of_step(load_and_take_step<pass>(
          left_at(step, first, remaining),
          OperandTile<id, lanes, 1>(arguments_, origin_, first + step * step_length)...));
      totals = tree.template add<1, steps>(step, totals);
    }
    return tree.finish(totals);
  }

  template <int pass, class... OperandTiles>
  FW_INLINE Accumulators<pass> load_and_take_step(Index left, OperandTiles... tiles) {
    (tiles.load(0, left), ...);
    return take_step<pass, has_partial_tile>(0, left, tiles...);
  }

  template <int pass, bool is_partial, int... id>
  FW_INLINE Accumulators<pass> take_steps(Index first, Index remaining, Ids<id...>) {
    return take_steps_of<pass, is_partial>(
        first, remaining, OperandTile<id, lanes, steps>(arguments_, origin_, first)...);
  }

  /// The row has `remaining` elements from the tile's start on. All loads are in flight before the
  /// first is used.
  template <int pass, bool is_partial, class... OperandTiles>
  FW_INLINE Accumulators<pass> take_steps_of(Index first, Index remaining, OperandTiles... tiles) {
    const auto left = [&](int step) {
      return is_partial && step + 1 >= used_steps ? left_at(step, first, remaining) : lanes;
    };
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      if (used_steps == 0 || step < used_steps) (tiles.load(step, left(step)), ...);
    }
    // A branch for each step would keep them from overlapping. Short of registers, the compiler
    // would even move the first pass's loads behind the branches.
    constexpr bool branches =
        is_partial && used_steps == 0 && steps >= 4 && (pass > 0 || kept_count == 0);
    constexpr int shares = branches ? 4 : 1, share = steps / shares;
    // Masking many lanes costs as much as reducing them, and only the row's last step needs it.
    constexpr bool skips_masks = is_partial && has_tail && lanes >= 8 && !is_looped && !has_gaps;
    StepTree<pass> tree;
    Accumulators<pass> totals;
#pragma unroll
    for (int start = 0; start < steps; start += share) {
      totals = Accumulators<pass>::identity();
      if (start == 0 || remaining > start * step_length) {
#pragma unroll
        for (int i = 0; i < share; ++i) {
          const int step = start + i;
          if (used_steps > 0 && step >= used_steps) {
            totals = Accumulators<pass>::identity();
          } else if (skips_masks && remaining >= (step + 1) * step_length) {
            totals = tree.of_step(take_step<pass, false>(step, lanes, tiles...));
          } else {
            totals = tree.of_step(take_step<pass, is_partial>(step, left(step), tiles...));
          }
          totals = tree.template add<1, share>(i, totals);
        }
      }
      totals = tree.template add<share, steps>(start, totals);
    }
    return tree.finish(totals);
  }

  template <int pass, bool is_partial, class... OperandTiles>
  FW_INLINE Accumulators<pass> take_step(int step, Index left, OperandTiles&... tiles) {
    using Code = Program<passes[pass].element_program>;
    Accumulators<pass> totals = {};
    Accumulators<pass, 1> singles[lanes] = {};
    const auto load = [&](int lane, Port* ports) {
#pragma unroll
      for (int i = 0; i < port_count; ++i) ports[i] = ports_[is_across ? lane : 0][i];
      (tiles.at(step).to_ports(lane, ports), ...);
      kept_.to_ports(Code::kept_loads, step * lanes + lane, ports);
      return in_bounds_ && (!is_partial || (has_tail ? lane : 0) < left);
    };
    run_lanes<Code, lanes>(arguments_.scalars, load, [&](int lane, const Port* ports) {
      (tiles.at(step).from_ports(lane, ports), ...);
      kept_.from_ports(Code::kept_stores, step * lanes + lane, ports);
      is_across ? totals.from_ports(lane, ports) : singles[lane].from_ports(0, ports);
      if (is_partial && has_tail) singles[lane].mask_unless(lane < left);
    });
    if constexpr (!is_across) totals = reduce_array<lanes>(singles);
    if (is_partial && !has_tail) totals.mask_unless(left > 0);
    if (in_bounds_) (tiles.store(step, left), ...);
    return totals;
  }

  /// One of the row's `count` partial results in the workspace. Neighbouring threads take
  /// neighbours.
  template <int pass>
  FW_INLINE Accumulators<pass>& total_at(i64 offset, i64 position, i64 count) const {
    auto* totals = reinterpret_cast<Accumulators<pass>*>(arguments_.workspace + offset);
    return totals[is_across ? position * arguments_.rows + row_ : row_ * count + position];
  }

  /// Combines this block's share of the partial results that the stage before left.
  template <int pass>
  FW_INLINE Accumulators<pass> reduce_partials() const {
    const i64 first = i64(part_) * max_partials * partials_per_thread;
    const int count = min(arguments_.stage_count - first + partials_per_thread - 1,
                          i64(max_partials * partials_per_thread)) /
                      partials_per_thread;
#pragma unroll 1
    for (int i = is_across ? subwarp_ : threadIdx.x; i < count;
         i += is_across ? subwarps() : blockDim.x) {
      const Index position = first + i * partials_per_thread,
                  left = in_bounds_ ? arguments_.stage_count - position : 0;
      const Accumulators<pass>* next =
          &total_at<pass>(arguments_.stage_source, position, arguments_.stage_count);
      Accumulators<pass> values[partials_per_thread];
#pragma unroll
      for (int k = 0; k < partials_per_thread; ++k, next += is_across ? arguments_.rows : 1) {
        values[k] = Accumulators<pass>::identity();
        if (k < left) values[k] = *next;
      }
      SharedReduce<pass>::at(i) = reduce_array<partials_per_thread>(values);
    }
    return SharedReduce<pass>::reduce(count);
  }

  template <int... id>
  FW_INLINE void prefetch(Index row, int turn, Index tile, Ids<id...>) const {
    const Index first = tile * tile_length + rank_in_subwarp() * (tile_length / width);
    if (row >= Index(arguments_.rows) || first >= Index(arguments_.length)) return;
    (OperandTile<id, 1, 1>(arguments_, Origin(arguments_, row, turn), first).prefetch(), ...);
  }

  const Arguments& arguments_;
  Index part_;
  int subwarp_;
  Index row_;
  bool in_bounds_;
  Origin origin_;
  Port ports_[row_lanes][port_count] = {};
  Kept kept_;
};

extern "C" __global__ void __launch_bounds__(max_threads, min_blocks) FW_CLUSTER
    kernel(const __grid_constant__ GroupedLaunch launch) {
  u32 block = blockIdx.x;
  const Arguments& arguments = find_loop(launch, block);
  if constexpr (cluster_blocks == 1) block = count_from(arguments.stage_first_block, block);
  if constexpr (is_split) {
    // Blocks that run together read neighbouring memory.
    const u32 inner = is_across ? arguments.row_blocks : arguments.stage_parts;
    const u32 minor = block % inner, major = block / inner;
    RowThread(arguments, is_across ? minor : major, is_across ? major : minor).take_part();
  } else if constexpr (summed_rows > 1) {
#pragma unroll 1
    for (int turn = 0; turn < summed_rows; ++turn) {
      RowThread(arguments, block, 0, turn).take_whole_rows();
      if constexpr (has_shared_partials) __syncthreads();
    }
  } else {
    if constexpr (cluster_blocks > 1) {
      if (threadIdx.x == 0) initialize_barriers();
      __syncwarp();
      arrive_in_cluster();
    }
    RowThread(arguments, block / cluster_blocks, 0).take_whole_rows();
  }
}
