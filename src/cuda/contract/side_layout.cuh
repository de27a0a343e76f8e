// Where a product's factors lie in a stage of shared memory.

/// One side keeps the order of its source. It is cut into boxes whose rows have up to 128 bytes,
/// and these are swizzled as TMA would, so that reading down a box meets no bank twice.
template <bool is_left>
struct SideLayout {
  static constexpr Factor factor = factors[is_left ? 0 : 1];
  static constexpr bool is_k_major = factor.is_k_major;
  static constexpr int bits = factor.staged_bits, lines = is_left ? tile_rows : tile_columns;
  static constexpr int rows = is_k_major ? lines : tile_k;
  static constexpr int row_bytes = (is_k_major ? tile_k : lines) * bits / 8;
  static constexpr int box_width = row_bytes < 128 ? row_bytes : 128;
  static constexpr int start = is_left ? 0 : right_start;

  /// In bytes, from the start of the side. The pieces that have one 128-byte line of shared memory
  /// differ only in their lowest 7 bits.
  static FW_INLINE u32 offset_of(u32 line, u32 k) {
    constexpr u32 sharing = 128 / box_width, piece = factor.swizzle_bytes;
    const u32 row = is_k_major ? line : k, byte = (is_k_major ? k : line) * bits / 8;
    u32 swizzle = 0;
    if constexpr (piece != 0 && box_width > piece)
      swizzle = row / sharing % (box_width / piece) * piece;
    return (byte / box_width * rows + row / sharing) * 128 +
           (row % sharing * box_width + byte % box_width ^ swizzle);
  }
};

/// A thread's own place in one side of every stage. Moving it by a constant costs at most one
/// instruction, which the compiler does not find from `offset_of`.
template <bool is_left>
class Cursor {
  using Layout = SideLayout<is_left>;

 public:
  FW_INLINE Cursor(u32 slice, u32 line, u32 k)
      : offset_(opaque(Layout::start + slice * slice_bytes +
                       (Layout::offset_of(line, k) ^ slice % 4 * 32))) {}

  /// The distances must have no bit in common with its own line and k.
  FW_INLINE Cursor moved(u32 lines, u32 k) const {
    const u32 distance = Layout::offset_of(lines, k);
    Cursor moved = *this;
    moved.offset_ ^= distance % 128;
    moved.constant_ += distance / 128 * 128;
    return moved;
  }

  FW_INLINE Cursor moved_by_slices(u32 count) const {
    Cursor moved = *this;
    moved.offset_ ^= count % 4 * 32;
    moved.constant_ += count * slice_bytes;
    return moved;
  }

  template <class Byte>
  FW_INLINE Byte* in(Byte* stage) const {
    return stage + offset_ + constant_;
  }

 private:
  u32 offset_, constant_ = 0;
};

constexpr int stage_bytes = slices * slice_bytes;
