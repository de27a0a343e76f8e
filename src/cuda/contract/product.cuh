// What the kernels for matrix products share: which tile a block takes, and where operands lie.
//
// A tile has `tile_rows` lines of the left factor and `tile_columns` of the right. With two right
// factors, each has half of those. K advances by `tile_k` at a time.

struct Coord {
  u32 batch, row, column;
};

constexpr int result_columns = tile_columns / sum_count;
/// The sums reach the epilogue, and an element leaves its prologue, at this port.
constexpr int result_port = operand_count;

/// Through a shuffle, so that the compiler keeps it rather than work it out again at every stage.
/// The whole warp must call it.
FW_INLINE u32 opaque(u32 value) { return shuffle(threadIdx.x % 32, value); }

template <class T>
FW_INLINE const T* opaque(const T* pointer) {
  const u64 address = __cvta_generic_to_global(pointer);
  return static_cast<const T*>(
      __cvta_global_to_generic(join_halves(opaque(address), opaque(address >> 32))));
}

/// A tile, and the part of K that goes with it.
struct Work {
  Coord origin;
  /// If `is_split`, the only chunk.
  u32 chunk;
  u32 k_tiles;

  FW_INLINE u32 k_at(u32 step) const { return chunk * chunk_length + step * tile_k; }
};

/// Tiles are rasterized in bands of rows. They go down a band before they go across, so that those
/// in flight share much of what they read. The blocks of a cluster have tiles one below the other.
FW_INLINE Work work_at(const Arguments& arguments, u32 tile) {
  Index chunk = tile;
  Index batch = is_split ? divmod(chunk, arguments.chunk_tiles) : chunk;
  Index band = divmod(batch, arguments.batch_tiles);
  Index column = divmod(band, arguments.band_tiles);
  const Index in_band =
      divmod(column, arguments.band_heights[band == Index(arguments.whole_bands)]);
  const u32 row = band * Index(arguments.band_heights[0].value) + in_band;

  Work work{{u32(batch), (row * cluster_blocks + blockIdx.x % cluster_blocks) * tile_rows,
             u32(column) * result_columns},
            is_split ? u32(chunk) : 0};
  u32 length = u32(arguments.k) - work.k_at(0);
  if (is_split || slices > 1) length = min(length, u32(chunk_length));
  work.k_tiles = (length + tile_k - 1) / tile_k;
  return work;
}

enum Axis { batch_axis, row_axis, column_axis, k_axis };

/// Vectors run along `lane_axis`, whose stride the layout class may fix.
template <int id, int lane_axis>
FW_INLINE Index stride_of(const Arguments& arguments, int axis) {
  constexpr bool is_fixed = operands[id].access != Access::broadcast;
  const Index stride = arguments.strides[id][axis];
  return axis == lane_axis && is_fixed ? Fragment<id, 1>::lane_stride(stride) : stride;
}

template <int id, int lane_axis>
FW_INLINE Index offset_along(const Arguments& arguments, int axis, u32 position) {
  constexpr Operand operand = operands[id];
  constexpr int repeats[] = {1, operand.row_repeat, operand.column_repeat, operand.repeat};
  if (operand.broadcast_modes >> axis & 1) return 0;
  return Index(position / repeats[axis]) * stride_of<id, lane_axis>(arguments, axis);
}

template <int id, int lane_axis>
FW_INLINE char* address_at(const Arguments& arguments, Coord coord, u32 k = 0) {
  const auto along = [&](int axis, u32 position) {
    return offset_along<id, lane_axis>(arguments, axis, position);
  };
  char* const line = Fragment<id, 1>::advance(
      arguments.addresses[id], along(batch_axis, coord.batch) + along(row_axis, coord.row) +
                                   along(column_axis, coord.column));
  return Fragment<id, 1>::advance(line, along(k_axis, k));
}

/// Of a scaled product, at a position that may be past the edge.
template <int side>
FW_INLINE const float* scale_at(const Arguments& arguments, Coord coord, u32 k) {
  coord.row = min(coord.row, u32(arguments.rows) - 1);
  coord.column = min(coord.column, u32(arguments.columns) - 1);
  return reinterpret_cast<const float*>(
      address_at<operand_count - 2 + side, batch_axis>(arguments, coord, k));
}

/// Where a split product keeps the sum of one chunk for one right factor.
FW_INLINE Sum* partial_sum_at(const Arguments& arguments, u32 chunk, u32 factor, Coord coord) {
  const i64 matrix = (i64(chunk) * sum_count + factor) * arguments.batches + coord.batch;
  return reinterpret_cast<Sum*>(arguments.workspace) +
         (matrix * arguments.rows + coord.row) * arguments.workspace_pitch + coord.column;
}

template <int width>
struct alignas(width * sizeof(Sum) < 16 ? width * sizeof(Sum) : 16) Sums {
  Sum at[width];
};

/// Adds a thread's totals, which lie `stride` apart, to the `count` sums of a chunk. Unless that is
/// the last chunk, those become the totals.
template <int count, int stride, int width>
FW_INLINE void add_chunk(Sum* sums, Sums<width>* totals, bool is_first, bool is_last) {
  if (!is_first) {
#pragma unroll
    for (int i = 0; i < count / width; ++i) {
      const Sums<width> total = totals[i * stride];
#pragma unroll
      for (int j = 0; j < width; ++j) sums[i * width + j] += total.at[j];
    }
  }
  if (!is_last) {
#pragma unroll
    for (int i = 0; i < count / width; ++i) {
      Sums<width> total;
#pragma unroll
      for (int j = 0; j < width; ++j) total.at[j] = sums[i * width + j];
      totals[i * stride] = total;
    }
  }
}
