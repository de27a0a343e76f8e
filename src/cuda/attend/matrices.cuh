// Queries, keys and values in shared memory, and how threads bring them there without TMA.

constexpr int vector_elements = 16 / element_bytes;

/// It is cut into boxes whose rows have 128 bytes, swizzled as TMA writes them and wgmma reads
/// them.
template <int row_count, int column_count>
struct alignas(1024) SharedMatrix {
  static constexpr int rows = row_count, columns = column_count, box_bytes = rows * 128;
  static constexpr int boxes = (columns * element_bytes + 127) / 128;

  char bytes[boxes * box_bytes];

  static FW_INLINE u32 offset_of(u32 row, u32 column) {
    const u32 byte = column * element_bytes;
    return byte / 128 * box_bytes + row * 128 + (byte % 128 ^ row % 8 * 16);
  }
  FW_INLINE char* at(u32 row, u32 column) { return bytes + offset_of(row, column); }
  FW_INLINE const char* at(u32 row, u32 column) const { return bytes + offset_of(row, column); }
};

constexpr u64 infinity_bits = element_bytes == 8   ? 0x7FFULL << 52
                              : element_bytes == 4 ? 0xFFU << 23
                              : is_bfloat16        ? 0x7F80
                                                   : 0x7C00;

FW_INLINE bool is_finite(ElementBits bits) { return (bits & infinity_bits) != infinity_bits; }

/// Takes an instruction for each word. A bfloat16 that is not finite is no finite float16 either.
class Probe {
 public:
  FW_INLINE void add(uint4 vector) {
    const u32 words[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (element_bytes == 2) {
        asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(sums_[i]) : "r"(words[i]), "r"(0));
      } else if (element_bytes == 4 || i % 2 == 1) {
        sums_[i] = bit_cast<u32>(fma(bit_cast<float>(words[i]), 0.0F, bit_cast<float>(sums_[i])));
      }
    }
  }

  FW_INLINE bool suspects() const { return (sums_[0] | sums_[1] | sums_[2] | sums_[3]) != 0; }

 private:
  u32 sums_[4] = {};
};

template <int first, int... others>
FW_INLINE char* address_of_first(const Arguments& arguments, Position at, Ids<first, others...>) {
  return address_at<first>(arguments, at);
}

/// Null if the row is zeros.
template <class Code>
FW_INLINE const char* address_of_row(const Arguments& arguments, const Row& row) {
  if (!row.exists) return nullptr;
  if constexpr (Code::route == Route::gathered) {
    Port ports[port_count];
    run_at<typename Code::Addressing>(arguments, row.at, ports);
    return ports[result_port] == 0
               ? nullptr
               : reinterpret_cast<const char*>(ports[result_port] + ports[result_port + 1]);
  } else {
    return address_of_first(arguments, row.at, typename Code::Operands{});
  }
}

/// Each thread finds one row, and its warp then copies those together.
template <class Code, int warps, class Matrix, class RowAt>
FW_INLINE void copy_rows(const Arguments& arguments, Matrix& matrix, u32 warp, RowAt row_at) {
  constexpr u32 share = (Matrix::rows + warps - 1) / warps, batch = share < 32 ? share : 32;
  constexpr u32 row_vectors = Matrix::columns / vector_elements, count = batch * row_vectors;
  const u32 lane = threadIdx.x % 32;
#pragma unroll 1
  for (u32 first = warp * batch; first < Matrix::rows; first += warps * batch) {
    const char* own = nullptr;
    if (lane < batch && first + lane < Matrix::rows)
      own = address_of_row<Code>(arguments, row_at(first + lane));
#pragma unroll 8
    for (u32 start = 0; start < count; start += 32) {
      const u32 row = (start + lane) / row_vectors;
      const int column = (start + lane) % row_vectors * vector_elements;
      const u64 source = __shfl_sync(~0U, u64(own), row);
      const int present = source == 0 ? 0 : min(max(Code::size - column, 0), vector_elements);
      copy_async<16>(matrix.at(first + row, column),
                     reinterpret_cast<const char*>(source) + column * element_bytes,
                     present * element_bytes, row < batch && first + row < Matrix::rows);
    }
  }
}

template <class Code>
FW_INLINE void compute_vector(const Arguments& arguments, const Vectors<Code, Code::lanes>& vectors,
                              int present, u32* words, Effects& effects) {
#pragma unroll
  for (int lane = 0; lane < Code::lanes; ++lane) {
    if constexpr (Code::has_pairs && Code::size % Code::lanes == 0) {
      u32 pairs[port_count];
      if (lane % 2 == 0) vectors.to_pairs(lane, pairs), words[lane / 2] = Code::run_pair(pairs);
    } else {
      const bool in_bounds = Code::size % Code::lanes == 0 ? present > 0 : lane < present;
      Port ports[port_count];
      vectors.to_ports(lane, ports);
      Code::run(ports, arguments.scalars, effects, in_bounds, lane);
      Unsigned<8 * element_bytes> bits = ports[result_port];
      if (Code::size % Code::lanes != 0 && !in_bounds) bits = 0;
      words[lane * element_bytes / 4] |= u32(bits) << lane * element_bytes % 4 * 8;
      if constexpr (element_bytes == 8) words[2 * lane + 1] = u64(bits) >> 32;
    }
  }
}

/// A thread has the loads of `Code::batch` vectors in flight together.
template <class Code, int warps, class Matrix, class RowAt>
FW_INLINE void compute_rows(const Arguments& arguments, Matrix& matrix, u32 warp, RowAt row_at) {
  constexpr u32 row_vectors = Matrix::columns / Code::lanes, count = Matrix::rows * row_vectors;
  constexpr u32 threads = 32 * warps, share = (count + threads - 1) / threads;
  constexpr int batch = share < Code::batch ? share : Code::batch;
  constexpr int word_count = Code::lanes * element_bytes / 4;
  // Where values are cleared of NaN anyway, those of unused keys may be anything.
  constexpr bool needs_zeros = Code::size != Matrix::columns || !may_mask_values;
  Effects effects;
#pragma unroll 1
  for (u32 first = 32 * warp + threadIdx.x % 32; first < count; first += batch * threads) {
    Vectors<Code, Code::lanes> vectors[batch];
    int present[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const u32 vector = first + i * threads;
      Row row = row_at(vector / row_vectors);
      row.at.feature = vector % row_vectors * Code::lanes;
      present[i] = row.exists && (count % (batch * threads) == 0 || vector < count)
                       ? Code::size - row.at.feature
                       : 0;
      vectors[i].template load<Code::size % Code::lanes != 0>(arguments, row.at, present[i]);
    }
    // A gather's load would not pass a store.
    u32 words[batch][word_count] = {};
#pragma unroll
    for (int i = 0; i < batch; ++i)
      compute_vector<Code>(arguments, vectors[i], present[i], words[i], effects);
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const u32 vector = first + i * threads;
      if (count % (batch * threads) != 0 && vector >= count) break;
#pragma unroll
      for (int word = 0; word < word_count; word += 4) {
        const u32 column = vector % row_vectors * Code::lanes + word * 4 / element_bytes;
        const u32* own = words[i] + word;
        *reinterpret_cast<uint4*>(matrix.at(vector / row_vectors, column)) =
            !needs_zeros || present[i] > 0 ? uint4{own[0], own[1], own[2], own[3]} : uint4{};
      }
    }
  }
}

/// `warps` warps fill a matrix, with zeros for what does not exist. Copies are only started.
template <class Code, int warps, class Matrix, class RowAt>
FW_INLINE void load_rows(const Arguments& arguments, Matrix& matrix, u32 warp, RowAt row_at) {
  if constexpr (Code::route == Route::computed) {
    compute_rows<Code, warps>(arguments, matrix, warp, row_at);
  } else {
    copy_rows<Code, warps>(arguments, matrix, warp, row_at);
  }
}

FW_INLINE void wait_for_loads() {
  commit_copies();
  wait_for_copies<0>();
  __syncthreads();
}
