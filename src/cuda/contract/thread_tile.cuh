// A thread's part of a tile in the multistage kernel, without tensor cores: a chain of FMAs, or if
// `replays` the steps that tensor cores would take.

/// A thread's `own` lines of one side. Where the side is K-major, neighbouring threads have
/// neighbouring lines. Otherwise each has groups of them, so that either way a load takes 16 bytes.
template <bool is_left, int own>
class ThreadLines {
  using Layout = SideLayout<is_left>;
  static constexpr int vector = 16 / element_bytes;

 public:
  static constexpr int peers = Layout::lines / own;
  static constexpr int group = Layout::is_k_major ? 1 : own < vector ? own : vector;

  FW_INLINE ThreadLines(u32 slice, u32 peer) : peer_(peer), cursor_(slice, peer * group, 0) {}

  FW_INLINE u32 line(int i) const { return (i / group * peers + peer_) * group + i % group; }

  /// `depth` elements along K, of the group of lines that starts with `first`.
  template <int depth>
  FW_INLINE void load(Accumulator (*values)[depth], const char* stage, int first, u32 k) const {
    constexpr int width = Layout::is_k_major ? vector : group;
    struct alignas(width * element_bytes) Vector {
      Accumulator at[width];
    };
#pragma unroll
    for (int step = 0; step < depth; step += Layout::is_k_major ? vector : 1) {
      const Vector loaded = *reinterpret_cast<const Vector*>(
          cursor_.moved(0, k).moved(first * peers, step).in(stage));
#pragma unroll
      for (int i = 0; i < width; ++i)
        (Layout::is_k_major ? values[0][step + i] : values[i][step]) = loaded.at[i];
    }
  }

 private:
  const u32 peer_;
  const Cursor<is_left> cursor_;
};

class Unit {
  using Rows = ThreadLines<true, unit_rows>;
  using Columns = ThreadLines<false, unit_columns>;
  static constexpr int depth = replays ? step_products : 16 / element_bytes;
  /// Shared memory serves 16 bytes a thread twice as fast if threads read them in pairs.
  static constexpr int pair = Rows::peers > 1 ? 2 : 1;

 public:
  static constexpr int threads = 1, count = unit_rows * unit_columns;

  /// `number` counts the units of a slice.
  FW_INLINE Unit(u32 slice, u32 number)
      : rows_(slice, number / (pair * Columns::peers) * pair + number % pair),
        columns_(slice, number / pair % Columns::peers) {}

  /// Where accumulator `i` lies in the tile.
  FW_INLINE Coord coord_of(int i) const {
    return {0, rows_.line(i / unit_columns), columns_.line(i % unit_columns)};
  }

  static FW_INLINE void publish_stage() {}
  FW_INLINE void load_next(const Arguments& /*arguments*/, Coord /*origin*/, u32 /*k*/) const {}

  FW_INLINE void multiply(Accumulator* sums, const char* stage, const Arguments& /*arguments*/,
                          Coord /*origin*/, u32 /*first_k*/) const {
#pragma unroll(replays ? 1 : 8)
    for (int k = 0; k < tile_k; k += depth) {
      Accumulator a[unit_rows][depth];
#pragma unroll
      for (int i = 0; i < unit_rows; i += Rows::group) rows_.load(a + i, stage, i, k);
#pragma unroll
      for (int j = 0; j < unit_columns; j += Columns::group) {
        Accumulator b[Columns::group][depth];
        columns_.load(b, stage, j, k);
        add_products(sums + j, a, b);
      }
    }
  }

 private:
  template <class T>
  static FW_INLINE void add_products(T* sums, const T (&a)[unit_rows][depth],
                                     const T (&b)[Columns::group][depth]) {
    if constexpr (replays) {
#pragma unroll
      for (int i = 0; i < unit_rows * Columns::group; ++i) {
        const int row = i / Columns::group, column = i % Columns::group;
        Unpacked left[depth], right[depth];
#pragma unroll
        for (int k = 0; k < depth; ++k) {
          left[k] = Unpacked::of(a[row][k], least_left_exponent);
          right[k] = Unpacked::of(b[column][k], least_right_exponent);
        }
        T& sum = sums[row * unit_columns + column];
        sum = replay_step<depth, aligned_bits, kept_bits, least_exponent>(sum, left, right);
      }
    } else {
#pragma unroll
      for (int k = 0; k < depth; ++k) {
#pragma unroll
        for (int i = 0; i < unit_rows * Columns::group; ++i) {
          const int row = i % unit_rows, column = i / unit_rows;
          T& sum = sums[row * unit_columns + column];
          sum = multiply_add(a[row][k], b[column][k], sum);
        }
      }
    }
  }

  static FW_INLINE float multiply_add(float a, float b, float c) { return fma(a, b, c); }
  static FW_INLINE double multiply_add(double a, double b, double c) { return fma(a, b, c); }
  static FW_INLINE i32 multiply_add(i32 a, i32 b, i32 c) { return a * b + c; }

  const Rows rows_;
  const Columns columns_;
};
