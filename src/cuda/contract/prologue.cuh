// Computes a factor on its way from global to shared memory, with the generated prologue.

/// How `threads` threads divide one stage of a factor. Each takes `vectors` vectors of `lanes`
/// elements, which run along the axis that is contiguous in shared memory.
template <int number, int threads>
struct FactorTile {
  static constexpr Factor factor = factors[number];
  static constexpr bool is_left = number == 0;
  static constexpr int lanes = factor.lanes;
  static constexpr int lane_axis = factor.is_k_major ? k_axis : is_left ? row_axis : column_axis;
  static constexpr int lines = is_left ? tile_rows : result_columns;
  /// Among the lines of its side.
  static constexpr int first_line = is_left ? 0 : (number - 1) * lines;
  static constexpr int inner = (factor.is_k_major ? tile_k : lines) / lanes;
  static constexpr int outer = factor.is_k_major ? lines : tile_k;
  static constexpr int count = slices * outer * inner, vectors = (count + threads - 1) / threads;

  struct Position {
    u32 slice, line, k;
    bool exists;
  };

  /// Neighbouring threads step `interleave` times along the outer axis before the inner one.
  static FW_INLINE Position position_at(u32 i) {
    constexpr u32 interleave = factor.interleave < outer ? factor.interleave : outer;
    const u32 along = i / interleave % inner * lanes;
    const u32 across = i / (interleave * inner) * interleave + i % interleave;
    return {slices > 1 ? across / outer : 0, factor.is_k_major ? across % outer : along,
            factor.is_k_major ? along : across % outer, i < count};
  }
  static FW_INLINE Position position_of(int vector) {
    return position_at(threadIdx.x % threads + vector * threads);
  }

  /// Of this thread's first vector, and from there to another. All threads have the same distances.
  static FW_INLINE Cursor<is_left> cursor() {
    const Position own = position_of(0);
    return {own.slice, first_line + own.line, own.k};
  }
  static FW_INLINE char* address_in(char* stage, const Cursor<is_left>& first, int vector,
                                    int lane = 0) {
    const Position step = position_at(vector * threads);
    return first.moved_by_slices(step.slice)
        .moved(step.line + (factor.is_k_major ? 0 : lane), step.k + (factor.is_k_major ? lane : 0))
        .in(stage);
  }

  static FW_INLINE u32 line_count(const Arguments& arguments) {
    return is_left ? arguments.rows : arguments.columns;
  }
  static FW_INLINE u32 first_line_of(Coord origin) { return is_left ? origin.row : origin.column; }
  static FW_INLINE Coord coord_of(Coord origin, u32 line) {
    return {origin.batch, is_left ? line : 0, is_left ? 0 : line};
  }
};

template <int number, int threads, class = typename PrologueCode<number>::Operands>
class Prologue;

template <int number, int threads, int... id>
class Prologue<number, threads, Ids<id...>> {
  using Tile = FactorTile<number, threads>;
  using Position = typename Tile::Position;
  static constexpr int lanes = Tile::lanes, bytes = lanes * element_bytes;

 public:
  FW_INLINE Prologue(const Arguments& arguments, const Work& work)
      : arguments_(arguments),
        origin_(work.origin),
        first_k_(work.k_at(0)),
        end_k_(work.k_at(work.k_tiles)) {}

  /// Starts loading the operands of the stage at `k`.
  FW_INLINE void load(u32 k) {
    (prefetch<id>(k), ...);
#pragma unroll
    for (int vector = 0; vector < Tile::vectors; ++vector) {
      const Position position = Tile::position_of(vector);
      if (is_needed(position) && has_k(position, k)) (load<id>(vector, position, k), ...);
    }
  }

  /// Computes that stage. Past the end of K it holds zeros.
  FW_INLINE void store(char* stage, u32 k) {
#pragma unroll
    for (int vector = 0; vector < Tile::vectors; ++vector) {
      const Position position = Tile::position_of(vector);
      if (!is_needed(position)) continue;
      if (has_k(position, k)) {
        u32 words[(bytes + 3) / 4] = {};
        compute(vector, words);
        store_vector(stage, vector, words);
      } else {
        const u32 zeros[(bytes + 3) / 4] = {};
        store_vector(stage, vector, zeros);
      }
    }
  }

 private:
  template <int own>
  struct Held {
    Fragment<own, lanes> at[Tile::vectors];
  };
  struct AllHeld : Held<id>... {};

  template <int own>
  FW_INLINE Fragment<own, lanes>& fragment(int vector) {
    return static_cast<Held<own>&>(held_).at[vector];
  }

  /// The sums of lines past the edge are never used, so those may hold anything.
  FW_INLINE bool is_needed(Position position) const {
    return position.exists &&
           Tile::first_line_of(origin_) + position.line < Tile::line_count(arguments_);
  }

  static FW_INLINE u32 k_of(Position position, u32 k) {
    return k + position.slice * chunk_length + position.k;
  }
  FW_INLINE bool has_k(Position position, u32 k) const {
    return k_of(position, k) < u32(arguments_.k);
  }

  template <int own>
  FW_INLINE char* address_of(u32 line, u32 k) const {
    return address_at<own, Tile::lane_axis>(
        arguments_, Tile::coord_of(origin_, Tile::first_line_of(origin_) + line), k);
  }

  template <int own>
  FW_INLINE void load(int vector, Position position, u32 k) {
    Fragment<own, lanes>& target = fragment<own>(vector);
    target = {};
    target.load(address_of<own>(position.line, k_of(position, k)),
                target.lane_stride(arguments_.strides[own][Tile::lane_axis]));
  }

  /// Registers hold too little to cover the latency of memory, and a stage reads too little of a
  /// line to use it well. So L2 fetches long pieces of the lines, two periods ahead.
  template <int own>
  FW_INLINE void prefetch(u32 k) const {
    if constexpr (operands[own].is_prefetched) {
      constexpr int piece = 64 * 8 / operands[own].bits;
      constexpr int period = 4 * piece > tile_k ? 4 * piece : tile_k;
      constexpr bool is_k_major = Tile::factor.is_k_major;
      constexpr int inner = ((is_k_major ? period : Tile::lines) + piece - 1) / piece;
      constexpr int count = inner * (is_k_major ? Tile::lines : period), total = slices * count;
      if ((k - first_k_) % period != 0) return;
#pragma unroll 1
      for (u32 i = threadIdx.x % threads + (k == first_k_ ? 0 : 2 * total); i < 3 * total;
           i += threads) {
        const u32 along = i % inner * piece, across = i % count / inner;
        const Position position{i / count % slices, is_k_major ? across : along,
                                i / total * period + (is_k_major ? along : across), true};
        if (!is_needed(position) || !has_k(position, k) || k + position.k >= end_k_) continue;
        prefetch_to_l2(
            Fragment<own, lanes>::byte_at(address_of<own>(position.line, k_of(position, k))));
      }
    }
  }

  FW_INLINE void compute(int vector, u32* words) {
    if constexpr (PrologueCode<number>::has_pairs && lanes > 1) {
#pragma unroll
      for (int lane = 0; lane < lanes; lane += 2) {
        u32 pairs[port_count];
        ((pairs[id] = fragment<id>(vector).pair_at(lane)), ...);
        words[lane / 2] = PrologueCode<number>::run_pair(pairs);
      }
      return;
    }
    Effects none;
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
      Port ports[port_count];
      (fragment<id>(vector).to_ports(lane, ports), ...);
      PrologueCode<number>::run(ports, arguments_.scalars, none, true, lane);
      const Unsigned<8 * element_bytes> bits = ports[result_port];
      words[lane * element_bytes / 4] |= u32(bits) << lane * element_bytes % 4 * 8;
      if constexpr (element_bytes == 8) words[2 * lane + 1] = u64(bits) >> 32;
    }
  }

  FW_INLINE void store_vector(char* stage, int vector, const u32* words) const {
    constexpr int piece_bytes = bytes < 16 ? bytes : 16;
#pragma unroll
    for (int at = 0; at < bytes; at += piece_bytes)
      store_words<piece_bytes>(Tile::address_in(stage, cursor_, vector, at / element_bytes),
                               words + at / 4);
  }

  const Arguments& arguments_;
  const Coord origin_;
  const u32 first_k_, end_k_;
  const Cursor<number == 0> cursor_ = Tile::cursor();
  AllHeld held_;
};
