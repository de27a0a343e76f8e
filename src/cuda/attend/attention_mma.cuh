// A warp's two products by `mma.sync`. Warps that share rows each compute all their scores.

struct Exchange {};
using Weights = PackedWeights;

template <class Queries, class Keys>
FW_INLINE void multiply_keys(Sum* scores, const Queries& queries, const Keys& keys, u32 first_row,
                             u32 /*part*/, Exchange* /*exchange*/) {
  const u32 lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < score_count; ++i) scores[i] = 0;
#pragma unroll
  for (int feature = 0; feature < Keys::columns; feature += 16) {
    u32 a[4];
    load_matrices<false>(a, queries.at(lane % 16, feature + lane / 16 * 8) + first_row * 128);
#pragma unroll
    for (int key = 0; key < block_columns; key += 16) {
      u32 b[4];
      load_matrices<false>(
          b, keys.at(lane / 16 * 8 + lane % 8, feature + lane / 8 % 2 * 8) + key * 128);
      mma(scores + key / 2, a, b);
      mma(scores + key / 2 + 4, a, b + 2);
    }
  }
}

template <int width, class Values>
FW_INLINE void multiply_values(Sum* outputs, const Weights& weights, const Values& values,
                               u32 first_column) {
  const u32 lane = threadIdx.x % 32;
#pragma unroll
  for (int key = 0; key < block_columns; key += 16) {
#pragma unroll
    for (int column = 0; column < width; column += 16) {
      u32 b[4];
      load_matrices<true>(b,
                          values.at(lane % 16, first_column + column + lane / 16 * 8) + key * 128);
      mma(outputs + column / 2, weights.pairs + key / 4, b);
      mma(outputs + column / 2 + 4, weights.pairs + key / 4, b + 2);
    }
  }
}
