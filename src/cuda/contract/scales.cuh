// The scales of a scaled product pass through the wgmma kernel's pipeline beside their stage. A
// consumer that loaded them itself would keep the tensor cores waiting.

/// The tile's columns have one scale between them, and it is multiplied into those of the rows.
constexpr bool is_one_block = operands[operand_count - 1].column_repeat % tile_columns == 0;

struct StageScales {
  float lines[is_scaled ? tile_rows + (is_one_block ? 0 : tile_columns) : 1];

  static constexpr int count = sizeof(lines) / sizeof(float), per_thread = (count + 31) / 32;
};

/// What one warp of the producer loads for a stage.
class ScaleLoader {
 public:
  FW_INLINE ScaleLoader(const Arguments& arguments, Coord origin, u32 k) {
    const float of_block = is_one_block ? *scale_at<1>(arguments, origin, k) : 1;
#pragma unroll
    for (int i = 0; i < StageScales::per_thread; ++i) {
      const u32 line = 32 * i + threadIdx.x % 32;
      values_[i] =
          32 * i < tile_rows
              ? *scale_at<0>(arguments, {origin.batch, origin.row + line, 0}, k) * of_block
              : *scale_at<1>(arguments, {origin.batch, 0, origin.column + line - tile_rows}, k);
    }
  }

  FW_INLINE void store(StageScales& scales) const {
#pragma unroll
    for (int i = 0; i < StageScales::per_thread; ++i)
      scales.lines[32 * i + threadIdx.x % 32] = values_[i];
  }

 private:
  float values_[StageScales::per_thread];
};

/// Those of a consumer's sums in one instruction, the first of which is at `first` in the tile.
class ThreadScales {
 public:
  FW_INLINE ThreadScales(const StageScales& scales, Coord first)
      : columns_(scales.lines + tile_rows + first.column) {
    if constexpr (is_scaled)
      rows_[0] = scales.lines[first.row], rows_[1] = scales.lines[first.row + 8];
  }

  FW_INLINE float at(int sum) const {
    return is_one_block ? rows_[sum / 2 % 2] : rows_[sum / 2 % 2] * columns_[sum / 4 * 8 + sum % 2];
  }

 private:
  const float* const columns_;
  float rows_[2];
};
