// Takes sums from the warps that accumulate them with wgmma to the epilogue, a subtile at a time.
// wgmma leaves a thread pairs of sums scattered over the tile, and the epilogue wants rows.

/// A buffer in shared memory that passes sums from one warp to another. `phase` counts its uses.
/// Its columns are divided among the right factors.
class Subtile {
 public:
  static constexpr int rows = 16, columns = 64, sums_per_thread = rows * columns / 32;
  static constexpr int factor_columns = columns / sum_count;

  FW_INLINE void initialize() {
    full_.initialize(32);
    empty_.initialize(32);
  }

  /// `sums` are this thread's first for the first right factor.
  FW_INLINE void write(const Sum* sums, int used_columns, u32 phase) {
    constexpr int share = sums_per_thread / sum_count, to_next_factor = result_columns / 2;
    const u32 thread = threadIdx.x % 32;
    u32* const own = words_ + offset_of(thread / 4, thread % 4 * 2);
    empty_.wait_for_phase(phase - 1);
#pragma unroll
    for (int i = 0; i < sums_per_thread && i < used_columns / 2; i += 2) {
      const Sum* const pair = sums + i / share * to_next_factor + i % share;
      *reinterpret_cast<uint2*>(own + offset_of(i % 4 * 4, i / 4 * 8)) = {bit_cast<u32>(pair[0]),
                                                                          bit_cast<u32>(pair[1])};
    }
    full_.arrive();
  }

  FW_INLINE void wait_until_full(u32 phase) { full_.wait_for_phase(phase); }
  FW_INLINE void release() { empty_.arrive(); }

  FW_INLINE void read(SumVector& sums, Coord first) {
#pragma unroll
    for (int factor = 0; factor < sum_count; ++factor) {
      const u32* const from = words_ + offset_of(first.row, factor * factor_columns + first.column);
      load_words<4 * lanes>(sums[factor], reinterpret_cast<const char*>(from));
    }
  }

 private:
  /// A segment has half of every fourth row. The gaps between segments spare writer and reader bank
  /// conflicts, and unlike a swizzle leave a thread's words a constant distance apart.
  static constexpr int segments = 8, gap = 4, segment_words = rows * columns / segments + gap;

  static FW_INLINE u32 offset_of(u32 row, u32 column) {
    return (row % 4 * 2 + column / 32) * segment_words + row / 4 * 32 + column % 32;
  }

  alignas(128) u32 words_[segments * segment_words - gap];
  Barrier full_, empty_;
};

/// One warp's epilogue, on one subtile after another.
class SubtileEpilogue {
  static constexpr int threads_across = 32 / step_rows;
  static constexpr int rounds = Subtile::sums_per_thread / (sum_count * lanes * steps);

 public:
  /// `origin` is the first subtile's position in the result.
  FW_INLINE SubtileEpilogue(const Arguments& arguments, Coord origin)
      : epilogue_(arguments, start_of(0, origin)), origin_(origin) {}

  /// Runs on a subtile that is full, and moves on to the one at `next_origin`.
  FW_INLINE void run(Subtile& subtile, u32 used_columns, Coord next_origin) {
#pragma unroll 1
    for (int round = 0; round < rounds; ++round) {
      const bool is_last = round == rounds - 1;
      epilogue_.begin_round(start_of(round, origin_),
                            start_of((round + 1) % rounds, is_last ? next_origin : origin_));
      SumVector sums[steps];
      Coord own = start_of(round, {});
#pragma unroll
      for (int step = 0; step < steps; ++step, own.row += step_rows) subtile.read(sums[step], own);
      if (is_last) subtile.release();
      if (tile_columns % Subtile::columns == 0 || own.column < used_columns)
        epilogue_.take_steps(sums, start_of(round, origin_));
    }
    origin_ = next_origin;
  }

 private:
  /// This thread's first position in a round.
  static FW_INLINE Coord start_of(u32 round, Coord origin) {
    const u32 thread = threadIdx.x % 32, rows_done = round * steps * step_rows;
    return {origin.batch, origin.row + rows_done % Subtile::rows + thread / threads_across,
            origin.column +
                (rows_done / Subtile::rows * threads_across + thread % threads_across) * lanes};
  }

  Epilogue<> epilogue_;
  Coord origin_;
};
