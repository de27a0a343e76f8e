// A warp's two products without tensor cores: as chains of FMAs, or by replaying their steps. Warps
// that share rows each compute some of the scores, and exchange them.

struct Exchange {
  Sums<4> scores[column_parts > 1 ? column_pairs : 1][32];
};

FW_INLINE Sum widen(ElementBits bits) {
  if constexpr (element_bytes > 2) return sum_of(bits);
  return is_bfloat16 ? bit_cast<float>(u32(bits) << 16) : from_float16(bits);
}

FW_INLINE Sum round_to_element(Sum x) {
  if constexpr (element_bytes > 2) return x;
  if constexpr (!is_bfloat16) return from_float16(to_float16(x));
  // Turing has no instruction for it.
  const u32 bits = bit_cast<u32>(float(x));
  return x != x ? x : widen((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

struct Weights {
  Sum rounded[score_count];

  FW_INLINE void set(int i, Sum first, Sum second) {
    rounded[2 * i] = round_to_element(first), rounded[2 * i + 1] = round_to_element(second);
  }
  FW_INLINE void keep_if(int i, bool first, bool second) {
    if (!first) rounded[2 * i] = 0;
    if (!second) rounded[2 * i + 1] = 0;
  }
};

/// Threads without a row would only take shared memory's time from the others.
FW_INLINE bool has_rows() { return own_row(0) < used_rows; }

template <int count>
FW_INLINE void load_elements(Sum* to, const char* from) {
  u32 words[count * element_bytes / 4];
  load_words<count * element_bytes>(words, from);
  ElementBits elements[count];
  memcpy(elements, words, sizeof elements);
#pragma unroll
  for (int i = 0; i < count; ++i) to[i] = widen(elements[i]);
}

static __device__ __noinline__ float replay_products(float sum, const Sum* a, const Sum* b) {
  Unpacked left[step_products], right[step_products];
#pragma unroll
  for (int i = 0; i < step_products; ++i) {
    left[i] = Unpacked::of(a[i], least_left_exponent);
    right[i] = Unpacked::of(b[i], least_right_exponent);
  }
  return replay_step<step_products, aligned_bits, kept_bits, least_exponent>(sum, left, right);
}

template <int count>
FW_INLINE Sum add_products(Sum sum, const Sum* a, const Sum* b) {
  if constexpr (replays) return replay_products(sum, a, b);
#pragma unroll
  for (int i = 0; i < count; ++i) sum = fma(a[i], b[i], sum);
  return sum;
}

template <int count, class Matrix>
FW_INLINE void load_features(Sum* to, const Matrix& matrix, u32 row, u32 first) {
#pragma unroll
  for (int i = 0; i < count; i += vector_elements)
    load_elements<vector_elements>(to + i, matrix.at(row, first + i));
}

/// All the warps of the block call it.
template <class Queries, class Keys>
FW_INLINE void multiply_keys(Sum* scores, const Queries& queries, const Keys& keys, u32 first_row,
                             u32 part, Exchange* exchanges) {
  constexpr int step = replays ? 16 : vector_elements;
  constexpr int pairs = column_pairs > column_parts ? column_pairs / column_parts : 1;
  const bool has_keys = part * pairs < column_pairs;
  Sums<4> own[pairs] = {};
#pragma unroll(replays ? 1 : pairs > 1 ? 2 : 8)
  for (int feature = 0; has_keys && has_rows() && feature < Keys::columns; feature += step) {
    Sum query[row_halves][step];
#pragma unroll
    for (int half = 0; half < row_halves; ++half)
      load_features<step>(query[half], queries, first_row + own_row(half), feature);
#pragma unroll
    for (int i = 0; i < 2 * pairs; ++i) {
      Sum key[step];
      load_features<step>(key, keys, own_column(part * pairs + i / 2) + i % 2, feature);
#pragma unroll
      for (int half = 0; half < row_halves; ++half) {
        Sum& sum = own[i / 2].at[2 * half + i % 2];
        sum = add_products<step>(sum, query[half], key);
      }
    }
  }

  Exchange& exchange = exchanges[first_row / 16];
  if constexpr (column_parts > 1) {
#pragma unroll
    for (int i = 0; has_keys && has_rows() && i < pairs; ++i)
      exchange.scores[part * pairs + i][threadIdx.x % 32] = own[i];
    __syncthreads();
  }
#pragma unroll
  for (int pair = 0; pair < column_pairs; ++pair) {
    Sums<4> sums = own[column_parts > 1 ? 0 : pair];
    if (column_parts > 1 && has_rows()) sums = exchange.scores[pair][threadIdx.x % 32];
#pragma unroll
    for (int i = 0; i < 4; ++i) scores[4 * pair + i] = sums.at[i];
  }
}

template <int width, class Values>
FW_INLINE void multiply_values(Sum* outputs, const Weights& weights, const Values& values,
                               u32 first_column) {
  constexpr int step = replays ? 16 : 8;
  constexpr u32 threads_with_rows = used_rows < 8 ? (1U << 4 * used_rows) - 1 : ~0U;
  if (!has_rows()) return;
#pragma unroll(!replays && width <= 16 ? column_pairs : 1)
  for (int first = 0; first < block_columns; first += step) {
    Sum row[row_halves][step];
#pragma unroll
    for (int i = 0; i < row_halves * step; ++i) {
      const int half = i / step, key = i % step;
      row[half][key] = __shfl_sync(threads_with_rows,
                                   weights.rounded[index_of(half, first / 8 + key / 8, key % 2)],
                                   key % 8 / 2, 4);
    }
#pragma unroll
    for (int pair = 0; pair < width / 8; ++pair) {
      Sum columns[2][step];
#pragma unroll
      for (int key = 0; key < step; ++key) {
        Sum two[2];
        load_elements<2>(two, values.at(key, first_column + own_column(pair)) + first * 128);
        columns[0][key] = two[0], columns[1][key] = two[1];
      }
#pragma unroll
      for (int i = 0; i < 2 * row_halves; ++i) {
        Sum& sum = outputs[4 * pair + i];
        sum = add_products<step>(sum, row[i / 2], columns[i % 2]);
      }
    }
  }
}
