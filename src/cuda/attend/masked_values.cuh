// A masked key has a weight of 0, but 0 times an infinite or NaN value is NaN. So in a partial
// block such values become zeros before they are multiplied. On the rare path that follows, each
// row gets a NaN for those that it does attend to.

/// `threads` threads share it. Returns whether this one has cleared a value among the first `used`
/// keys.
template <int threads>
FW_INLINE bool clear_nonfinite_values(ValueMatrix& values, u32 thread, int used) {
  constexpr u32 row_vectors = padded_values / vector_elements, count = block_keys * row_vectors;
  const auto vector_at = [&](u32 i) {
    return values.at(i / row_vectors, i % row_vectors * vector_elements);
  };
  Probe probe;
#pragma unroll 4
  for (u32 i = thread; i < count; i += threads) probe.add(*reinterpret_cast<uint4*>(vector_at(i)));
  if (!probe.suspects()) return false;

  bool has_cleared = false;
#pragma unroll 1
  for (u32 i = thread; i < count; i += threads) {
    if (int(i / row_vectors) >= used) {
      *reinterpret_cast<uint4*>(vector_at(i)) = {};
      continue;
    }
    auto* const elements = reinterpret_cast<ElementBits*>(vector_at(i));
#pragma unroll 1
    for (int j = 0; j < vector_elements; ++j) {
      if (!is_finite(elements[j])) elements[j] = 0, has_cleared = true;
    }
  }
  return has_cleared;
}

/// A bit for each of the thread's columns in which its row attends to a value that is not finite.
FW_INLINE u64 find_nonfinite_columns(const Arguments& arguments, const Tile& tile, Position at,
                                     const Block& block, int first_column) {
  constexpr u64 all = ~0ULL >> (64 - warp_columns / 4);
  const int end = min(block.first_key + block_keys, tile.limit_of(arguments, at.query));
  u64 found = 0;
#pragma unroll 1
  for (at.key = block.first_key; at.key < end && found != all; ++at.key) {
    if (has_mask && block.needs_mask && u8(evaluate<MaskCode>(arguments, at)) == 0) continue;
#pragma unroll 1
    for (int i = 0; i < warp_columns / 4; ++i) {
      at.feature = first_column + own_column(i / 2) + i % 2;
      if (at.feature >= value_size || !is_finite(evaluate<ValueCode>(arguments, at)))
        found |= 1ULL << i;
    }
  }
  return found;
}

FW_INLINE void restore_nonfinite_values(const Arguments& arguments, const Tile& tile, u32 first_row,
                                        u32 first_column, const Block& block, Sum* outputs) {
  u64 found[2] = {};
#pragma unroll 1
  for (int half = 0; half < row_halves; ++half) {
    const Row row = tile.row(arguments, first_row + own_row(half));
    const u64 columns =
        row.exists ? find_nonfinite_columns(arguments, tile, row.at, block, first_column) : 0;
    if (half == 0) found[0] = columns;
    if (half == 1) found[1] = columns;
  }
#pragma unroll
  for (int i = 0; i < output_count; ++i) {
    if ((found[i / 2 % 2] >> (i / 4 * 2 + i % 2) & 1) != 0) outputs[i] = negative_infinity() * 0;
  }
}
