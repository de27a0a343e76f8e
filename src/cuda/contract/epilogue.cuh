// Runs the generated epilogue on a product's sums.
//
// A thread takes `lanes` neighbours in a row, so that operands move in whole sectors. A round takes
// `steps` such vectors, `step_rows` apart, and meanwhile loads the next round's operands.

using SumBits = Unsigned<8 * sizeof(Sum)>;
using SumVector = SumBits[sum_count][lanes];

template <int id>
class OperandIterator {
  using OperandFragment = Fragment<id, lanes>;
  static constexpr Operand operand = operands[id];
  static constexpr bool is_invariant = operand.is_step_invariant;

 public:
  FW_INLINE explicit OperandIterator(const Arguments& arguments) : arguments_(arguments) {}

  FW_INLINE void load_next(Coord coord) {
    if constexpr (operand.role == Role::load) load(next_, coord);
  }

  FW_INLINE void begin_round(Coord coord) {
#pragma unroll
    for (int step = 0; step < steps; ++step)
      now_[step] = operand.role == Role::load ? next_[step] : OperandFragment();
    if constexpr (operand.role == Role::index) load(now_, coord);
  }

  FW_INLINE OperandFragment& at(int step) { return now_[is_invariant ? 0 : step]; }
  FW_INLINE void store(int step, Coord coord) { at(step).store(address_of(coord), lane_stride()); }

 private:
  FW_INLINE Index lane_stride() const {
    return OperandFragment::lane_stride(arguments_.strides[id][column_axis]);
  }

  FW_INLINE char* address_of(Coord coord) const {
    char* address = address_at<id, column_axis>(arguments_, coord);
    // The mask changes nothing, but shows the compiler that the lanes share a block of random bits.
    return operand.is_aligned_index ? reinterpret_cast<char*>(u64(address) & -u64(lanes)) : address;
  }

  /// Loads past the edge read the edge, which spares them their branches.
  FW_INLINE void load(OperandFragment* fragments, Coord coord) const {
    const u32 columns = arguments_.columns;
    coord.column = min(coord.column, (columns - 1) & -lanes);
#pragma unroll
    for (int step = 0; step < (is_invariant ? 1 : steps); ++step, coord.row += step_rows) {
      char* const address =
          address_of({coord.batch, min(coord.row, u32(arguments_.rows) - 1), coord.column});
      fragments[step] = {};
      if (is_ragged && operand.role == Role::load && columns - coord.column < lanes) {
        fragments[step].load_first(columns - coord.column, address, lane_stride());
      } else {
        fragments[step].load(address, lane_stride());
      }
    }
  }

  const Arguments& arguments_;
  OperandFragment now_[steps];
  OperandFragment next_[steps];
};

/// What the run stores get from some columns.
struct RunValues {
  static constexpr int count = run_store_count > 0 ? run_store_count : 1;

  Port at[count];

  /// With those of the columns that follow.
  FW_INLINE RunValues combined(const RunValues& later) const {
    Port ports[2 * count];
#pragma unroll
    for (int i = 0; i < count; ++i) ports[i] = at[i], ports[count + i] = later.at[i];
    Effects none;
    RunCombiningCode::run(ports, nullptr, none, true);
    RunValues both;
#pragma unroll
    for (int i = 0; i < count; ++i) both.at[i] = ports[i];
    return both;
  }
};

template <class Operands = EpilogueOperands>
class Epilogue;

template <int... id>
class Epilogue<Ids<id...>> : OperandIterator<id>... {
  /// The run stores are the last of the epilogue's operands.
  static constexpr int first_run_port = sizeof...(id) - run_store_count;

 public:
  /// `first` is this thread's first position in the first round.
  FW_INLINE Epilogue(const Arguments& arguments, Coord first)
      : OperandIterator<id>(arguments)..., arguments_(arguments) {
    (OperandIterator<id>::load_next(first), ...);
  }

  FW_INLINE void begin_round(Coord first, Coord next) {
    (OperandIterator<id>::begin_round(first), ...);
    (OperandIterator<id>::load_next(next), ...);
  }

  /// With run stores, every thread of the warp must call it.
  FW_INLINE void take_steps(const SumVector (&sums)[steps], Coord coord) {
#pragma unroll
    for (int step = 0; step < steps; ++step, coord.row += step_rows) {
      Effects effects;
      if constexpr (run_store_count > 0) {
        reduce_run(sums[step], step, coord, effects);
      } else {
#pragma unroll
        for (int lane = 0; lane < lanes; ++lane) {
          Port ports[port_count];
          run(sums[step], step, lane, ports, effects, is_in_bounds(coord, 0));
          (OperandIterator<id>::at(step).from_ports(lane, ports), ...);
        }
        if (is_in_bounds(coord, 0)) (OperandIterator<id>::store(step, coord), ...);
      }
    }
  }

 private:
  FW_INLINE bool is_in_bounds(Coord coord, int lane) const {
    return coord.row < u32(arguments_.rows) && coord.column + lane < u32(arguments_.columns);
  }

  FW_INLINE void run(const SumVector& sums, int step, int lane, Port* ports, Effects& effects,
                     bool in_bounds) {
#pragma unroll
    for (int i = 0; i < sum_count; ++i) ports[result_port + i] = sums[i][lane];
    (OperandIterator<id>::at(step).to_ports(lane, ports), ...);
    EpilogueCode::run(ports, arguments_.scalars, effects, in_bounds);
  }

  /// The pairwise tree of `count` lanes. Unless `is_whole`, some may be past the edge.
  template <int first, int count, bool is_whole>
  FW_INLINE RunValues reduce_lanes(const SumVector& sums, int step, Coord coord, Effects& effects) {
    if constexpr (count > 1) {
      return reduce_lanes<first, count / 2, is_whole>(sums, step, coord, effects)
          .combined(
              reduce_lanes<first + count / 2, count / 2, is_whole>(sums, step, coord, effects));
    } else {
      const bool in_bounds = is_in_bounds(coord, is_whole ? 0 : first);
      Port ports[port_count];
      run(sums, step, first, ports, effects, in_bounds);
      RunValues values;
#pragma unroll
      for (int i = 0; i < run_store_count; ++i)
        values.at[i] = is_whole || in_bounds ? ports[first_run_port + i] : run_identity(i);
      return values;
    }
  }

  FW_INLINE void reduce_run(const SumVector& sums, int step, Coord coord, Effects& effects) {
    RunValues values;
    if (is_in_bounds(coord, lanes - 1)) {
      values = reduce_lanes<0, lanes, true>(sums, step, coord, effects);
    } else if (is_ragged && is_in_bounds(coord, 0)) {
      values = reduce_lanes<0, lanes, false>(sums, step, coord, effects);
    } else {
#pragma unroll
      for (int i = 0; i < run_store_count; ++i) values.at[i] = run_identity(i);
    }
#pragma unroll
    for (int distance = 1; distance < run_length / lanes; distance *= 2) {
      RunValues later;
#pragma unroll
      for (int i = 0; i < run_store_count; ++i)
        later.at[i] = __shfl_down_sync(~0U, values.at[i], distance);
      values = values.combined(later);
    }
    if (coord.column % run_length != 0 || !is_in_bounds(coord, 0)) return;
    Port ports[port_count];
#pragma unroll
    for (int i = 0; i < run_store_count; ++i) ports[first_run_port + i] = values.at[i];
    (OperandIterator<id>::at(step).from_ports(0, ports), ...);
    (OperandIterator<id>::store(step, coord), ...);
  }

  const Arguments& arguments_;
};

/// The total of `count` vectors of sums, in order. `vector_at(i, factor)` is where they lie.
template <class VectorAt>
FW_INLINE void add_in_order(SumVector& total, u32 count, VectorAt vector_at) {
  Sum sums[sum_count][lanes] = {};
#pragma unroll 8
  for (u32 i = 0; i < count; ++i) {
#pragma unroll
    for (int factor = 0; factor < sum_count; ++factor) {
      const Sums<lanes> vector = *reinterpret_cast<const Sums<lanes>*>(vector_at(i, factor));
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane) sums[factor][lane] += vector.at[lane];
    }
  }
#pragma unroll
  for (int i = 0; i < sum_count * lanes; ++i)
    total[i / lanes][i % lanes] = bit_cast<SumBits>(sums[i / lanes][i % lanes]);
}

/// The second launch of a split product adds the chunks' sums, and runs the epilogue.
FW_INLINE void finish_split(const Arguments& arguments) {
  if constexpr (is_split) {
    const u32 across = (u32(arguments.columns) + lanes - 1) / lanes, rows = arguments.rows;
    const u32 chunks = (u32(arguments.k) + chunk_length - 1) / chunk_length;
    // Warps take turns among the blocks, so that a small result spreads over the chip.
    const u32 first = (threadIdx.x / 32 * gridDim.x + blockIdx.x) * 32 + threadIdx.x % 32;
    grid_dependency_sync();
    for (u32 i = first; i < u32(arguments.batches) * rows * across; i += gridDim.x * blockDim.x) {
      const Coord coord{i / across / rows, i / across % rows, i % across * lanes};
      Epilogue<> epilogue(arguments, coord);
      SumVector sums[steps];
      add_in_order(sums[0], chunks, [&](u32 chunk, u32 factor) {
        return partial_sum_at(arguments, chunk, factor, coord);
      });
      epilogue.begin_round(coord, coord);
      epilogue.take_steps(sums, coord);
    }
  }
}
