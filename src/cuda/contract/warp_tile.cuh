// A warp's part of a tile in the multistage kernel, on tensor cores.
//
// On Hopper, four warps that compute their A in registers may multiply together, with wgmma.
//
// An instruction takes 16 lines of its A and 8 of its B. The columns play the part of A if a tile
// has only 8 rows, or if they are computed in registers.

class Unit {
  static constexpr bool is_transposed =
      unit_rows < 16 || factors[1].route == Route::through_registers;
  /// A warp has as many lines of each factor that is its A.
  static constexpr int first_a = is_transposed ? 1 : 0;

  static constexpr int a_factors = is_transposed && computes_in_registers ? sum_count : 1;
  static constexpr bool a_is_left = !is_transposed, b_is_left = is_transposed;
  static constexpr int a_tiles = (is_transposed ? unit_columns : unit_rows) / 16;
  static constexpr int factor_tiles = a_tiles / a_factors;
  static constexpr int b_tiles = (is_transposed ? unit_rows : unit_columns) / 8;
  /// An instruction takes 32 bytes of K, as two halves.
  static constexpr int step_k = 32 / element_bytes, half_k = step_k / 2;
  using Word = typename Conditional<element_bytes == 8, double, u32>::Type;
  static constexpr int b_words = 8 / sizeof(Word);

 public:
  static constexpr int threads = 32, count = 4 * a_tiles * b_tiles;

  /// `number` counts the units of a slice.
  FW_INLINE Unit(u32 slice, u32 number)
      : slice_(slice),
        row_(number % (tile_rows / unit_rows) * unit_rows),
        column_(number / (tile_rows / unit_rows) * unit_columns / a_factors) {}

  /// Where accumulator `i` lies in the tile.
  FW_INLINE Coord coord_of(int i) const {
    const u32 lane = threadIdx.x % 32;
    const u32 a = a_offset(i / 4 / b_tiles) + i / 2 % 2 * 8 + lane / 4;
    const u32 b = i / 4 % b_tiles * 8 + lane % 4 * 2 + i % 2;
    return {0, row_ + (is_transposed ? b : a), column_ + (is_transposed ? a : b)};
  }

  /// Every thread calls it once its part of a stage is stored.
  static FW_INLINE void publish_stage() {
#if USES_WGMMA
    fence_for_async_proxy();
#endif
  }

  /// Starts loading what the stage at `k` needs from global memory.
  FW_INLINE void load_next(const Arguments& arguments, Coord origin, u32 k) {
    k = min(k + slice_ * chunk_length, u32(arguments.k) - tile_k);
    first_.load_next(arguments, origin, k);
    if constexpr (a_factors > 1) second_.load_next(arguments, origin, k);
  }

  FW_INLINE void multiply(Accumulator* sums, const char* stage, const Arguments& arguments,
                          Coord origin, u32 first_k) {
    if constexpr (computes_in_registers) {
      // The zeros that a slice has past the end of K need not be zeros once they are computed.
      if (slices > 1 && first_k + slice_ * chunk_length >= u32(arguments.k)) return;
      first_.advance(), second_.advance();
      load_next(arguments, origin, first_k + tile_k);
    }
    take_steps(sums, stage, arguments.scalars);
  }

 private:
#if USES_WGMMA
  /// The warpgroup computes one box's A while the tensor cores multiply the one before.
  FW_INLINE void take_steps(Accumulator* sums, const char* stage, const u64* scalars) {
    using Layout = SideLayout<b_is_left>;
    const BoxDescriptor b = BoxDescriptor::of(stage + Layout::start);
#pragma unroll
    for (int box = 0; box < tile_k / (Box::slices * step_k); ++box) {
      u32 a[Box::slices][a_tiles][4];
#pragma unroll
      for (int i = 0; i < Box::slices * a_tiles; ++i)
        make_a(a[i / a_tiles][i % a_tiles], scalars, stage, i % a_tiles,
               (box * Box::slices + i / a_tiles) * step_k);
      warpgroup_arrive();
#pragma unroll
      for (int i = 0; i < Box::slices * a_tiles; ++i) {
        wgmma(sums + i % a_tiles * 4 * b_tiles, a[i / a_tiles][i % a_tiles],
              b.after(box, Layout::lines * Box::line_bytes).describe<true>(i / a_tiles), true);
      }
      warpgroup_commit_batch();
      warpgroup_wait<1>();
    }
    warpgroup_wait<0>();
#pragma unroll
    for (int i = 0; i < count; ++i) warpgroup_fence_operand(sums[i]);
  }
#else
  FW_INLINE void take_steps(Accumulator* sums, const char* stage, const u64* scalars) {
#pragma unroll
    for (int k = 0; k < tile_k; k += 2 * step_k) {
      Word b[b_tiles][2][b_words];
#pragma unroll
      for (int j = 0; j < b_tiles; ++j) load_b(b[j][0], stage, 8 * j, k);
#pragma unroll
      for (int step = 0; step < 2; ++step) {
#pragma unroll
        for (int i = 0; i < a_tiles; ++i) {
          Word a[2 * b_words];
          make_a(a, scalars, stage, i, k + step * step_k);
#pragma unroll
          for (int j = 0; j < b_tiles; ++j) mma(sums + 4 * (i * b_tiles + j), a, b[j][step]);
        }
      }
    }
  }

#endif

  FW_INLINE u32 a_line() const { return is_transposed ? column_ : row_; }
  FW_INLINE u32 b_line() const { return is_transposed ? row_ : column_; }

  static FW_INLINE int a_offset(int tile) {
    return tile / factor_tiles * result_columns + tile % factor_tiles * 16;
  }

  template <class T>
  FW_INLINE void make_a(T* words, const u64* scalars, const char* stage, int tile, int k) {
    if constexpr (computes_in_registers) {
      if (tile < factor_tiles) return first_.compute(words, scalars, stage, tile, k);
      second_.compute(words, scalars, stage, tile - factor_tiles, k);
    } else {
      load_a(words, stage, a_offset(tile), k);
    }
  }

  /// `line` and `k` are those of this thread's matrix in `load_matrices`. A double is loaded by
  /// itself.
  template <bool is_left>
  FW_INLINE Cursor<is_left> cursor_at(u32 first_line, u32 line, u32 k) const {
    const u32 lane = threadIdx.x % 32;
    if constexpr (element_bytes == 8) return {slice_, first_line + lane / 4, lane % 4};
    if constexpr (SideLayout<is_left>::is_k_major) return {slice_, first_line + line + lane % 8, k};
    return {slice_, first_line + line, k + lane % 8};
  }

  static FW_INLINE u32 quarter() { return threadIdx.x % 32 / 8; }

  template <bool is_left>
  static FW_INLINE void load_words_at(u32* words, const char* stage,
                                      const Cursor<is_left>& cursor) {
    load_matrices<!SideLayout<is_left>::is_k_major>(words, cursor.in(stage));
    if constexpr (element_bytes == 4) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(words[i]) : "f"(bit_cast<float>(words[i])));
    }
  }

  template <bool is_left>
  static FW_INLINE double load_double(const char* stage, const Cursor<is_left>& cursor) {
    return *reinterpret_cast<const double*>(cursor.in(stage));
  }

  FW_INLINE void load_a(u32* words, const char* stage, u32 line, u32 k) const {
    load_words_at(words, stage, a_.moved(line, k));
  }
  FW_INLINE void load_a(double* words, const char* stage, u32 line, u32 k) const {
    words[0] = load_double(stage, a_.moved(line, k));
    words[1] = load_double(stage, a_.moved(line + 8, k));
  }

  /// For two steps.
  FW_INLINE void load_b(u32* words, const char* stage, u32 line, u32 k) const {
    load_words_at(words, stage, b_.moved(line, k));
  }
  FW_INLINE void load_b(double* words, const char* stage, u32 line, u32 k) const {
    words[0] = load_double(stage, b_.moved(line, k));
    words[1] = load_double(stage, b_.moved(line, k + step_k));
  }

  const u32 slice_, row_, column_;
  const Cursor<a_is_left> a_ =
      cursor_at<a_is_left>(a_line(), quarter() % 2 * 8, quarter() / 2 * half_k);
  const Cursor<b_is_left> b_ = cursor_at<b_is_left>(b_line(), 0, quarter() * half_k);
  RegisterPrologue<first_a, factor_tiles> first_{slice_, a_line()};
  RegisterPrologue<first_a + a_factors - 1, factor_tiles> second_{slice_, a_line()};
};
