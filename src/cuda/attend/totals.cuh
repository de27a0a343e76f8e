// Adds up the chunks, and runs the epilogue. If attention `is_split`, each chunk's sums go to the
// workspace, and a second launch adds them.

FW_INLINE void run_epilogue(const Arguments& arguments, Position at, const Sums<lanes>& sums,
                            RowWeights row, Sum unit) {
  const auto add_results = [&](Sum sum, Sum weights, Port* ports) {
    ports[result_port + sum_port] = bit_cast<Bits>(sum);
    ports[result_port + weights_port] = bit_cast<Bits>(weights);
    ports[result_port + scaled_reference_port] = bit_cast<Bits>(row.reference * unit);
    ports[result_port + reference_port] = bit_cast<Bits>(row.reference);
  };
  Sum divisor = row.total;
  if constexpr (has_dropout) divisor *= sum_of(evaluate<KeptShareCode>(arguments, {}));
  Vectors<EpilogueCode, lanes> vectors;
  vectors.load(arguments, at);
  run_lanes<EpilogueCode, lanes>(
      arguments.scalars,
      [&](int lane, Port* ports) {
        vectors.to_ports(lane, ports);
        add_results(sums.at[lane], divisor, ports);
        return true;
      },
      [&](int lane, const Port* ports) { vectors.from_ports(lane, ports); });
  vectors.store(arguments, at);
  if (has_lse && at.feature == 0) {
    Port ports[port_count];
    add_results(0, row.total, ports);
    run_at<LseCode>(arguments, at, ports);
  }
}

/// What one chunk gives one row.
struct alignas(16) PartialRow {
  /// No chunk has a negative total.
  static constexpr int never_visited = -1;

  Sum sums[padded_values];
  RowWeights weights;

  static FW_INLINE PartialRow& of(const Arguments& arguments, u32 chunk, Position at) {
    const i64 head = (at.batch * arguments.key_heads.value + at.key_head) * arguments.group.value;
    const i64 row = (head + at.head) * arguments.queries.value + at.query;
    return reinterpret_cast<PartialRow*>(arguments.workspace)[chunk * arguments.rows + row];
  }
};
static_assert(sizeof(PartialRow) == partial_row_bytes);

/// A whole warp calls it for a part of a split that has no block.
FW_INLINE void skip_chunk(const Arguments& arguments, const Work& work) {
  for (u32 i = threadIdx.x % 32; work.first_key < work.end_key && i < row_groups * group_rows;
       i += 32) {
    const Row row = work.tile.row(arguments, i);
    if (row.exists) {
      PartialRow::of(arguments, work.first_key / chunk_keys, row.at).weights.total =
          PartialRow::never_visited;
    }
  }
}

FW_INLINE void finish_split(const Arguments& arguments) {
  constexpr int row_vectors = value_size / lanes, batch = 64 / sizeof(Sum);
  const u64 vector = u64(blockIdx.x) * blockDim.x + threadIdx.x;
  Index number = vector / row_vectors;
  grid_dependency_sync();
  if (number >= arguments.rows) return;
  const int query = divmod(number, arguments.queries), head = divmod(number, arguments.group);
  const int key_head = divmod(number, arguments.key_heads);
  const Position at{int(number), key_head, head, query, 0, int(vector % row_vectors) * lanes};
  const Tile tile{0, 0, 0, 0, length_of(arguments, at.batch)};
  const int chunks = (tile.limit_of(arguments, query) + chunk_keys - 1) / chunk_keys;
  const SoftmaxScale scale(arguments);

  RowWeights row;
  Sums<lanes> totals = {};
#pragma unroll 1
  for (int first = 0; first < chunks; first += batch) {
    RowWeights weights[batch];
    Sums<lanes> sums[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const PartialRow& partial = PartialRow::of(arguments, min(first + i, chunks - 1), at);
      weights[i] = partial.weights;
      sums[i] = *reinterpret_cast<const Sums<lanes>*>(partial.sums + at.feature);
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const bool counts = first + i < chunks && weights[i].total != PartialRow::never_visited;
      const Merge merge(row, counts ? weights[i] : RowWeights{}, scale.rate);
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane)
        totals.at[lane] = merge.add(totals.at[lane], counts ? sums[i].at[lane] : 0);
    }
  }
  run_epilogue(arguments, at, totals, row, scale.unit);
}

/// A warp's 16 rows and `warp_columns` columns. Registers cannot hold them beside a chunk's sums.
struct alignas(128) TotalsBuffer {
  Sum sums[16][totals_pitch];

  /// The swizzle gives neighbouring rows different banks.
  template <int width>
  FW_INLINE Sums<width>& at(u32 row, u32 column) {
    return *reinterpret_cast<Sums<width>*>(&sums[row][column ^ row % 4 * 8]);
  }

  FW_INLINE Sums<2>& own_pair(int half, int pair) {
    return (&at<2>(own_row(0), own_column(pair % 4)))[half * 4 * totals_pitch + pair / 4 * 16];
  }

  /// In the workspace, if shared memory has no room.
  static FW_INLINE TotalsBuffer& of_warp(const Arguments& arguments, void* shared, u32 warp,
                                         u32 warps) {
    if constexpr (has_shared_totals) return static_cast<TotalsBuffer*>(shared)[warp];
    return reinterpret_cast<TotalsBuffer*>(arguments.workspace +
                                           counter_bytes)[blockIdx.x * warps + warp];
  }
};

class WarpTotals {
 public:
  FW_INLINE WarpTotals(const Arguments& arguments, TotalsBuffer& buffer, u32 first_row,
                       u32 first_column)
      : arguments_(arguments),
        buffer_(buffer),
        first_row_(first_row),
        first_column_(first_column) {}

  /// `key` is any of the chunk's.
  FW_INLINE void add_chunk(const Tile& tile, u32 key, const Sum* outputs, const RowWeights* chunk,
                           Sum rate) {
#pragma unroll
    for (int half = 0; half < row_halves; ++half) {
      if constexpr (is_split) {
        store_partial(tile, key / chunk_keys, half, outputs, chunk[half]);
      } else if (has_one_chunk || is_empty_) {
        rows_[half] = chunk[half];
#pragma unroll
        for (int pair = 0; pair < warp_columns / 8; ++pair)
          buffer_.own_pair(half, pair) = pair_of(outputs, half, pair);
      } else {
        merge_row(half, Merge(rows_[half], chunk[half], rate), outputs);
      }
    }
    is_empty_ = false;
  }

  FW_INLINE void end_tile(const Tile tile, Sum unit) {
    if constexpr (is_split) return;
    constexpr u32 row_vectors = warp_columns / lanes, count = 8 * row_halves * row_vectors;
    __syncwarp();
#pragma unroll(epilogue_unrolling)
    for (u32 first = 0; first < count; first += 32) {
      const u32 i = first + threadIdx.x % 32, number = i / row_vectors;
      const u32 column = i % row_vectors * lanes;
      const RowWeights weights = weights_of(number);
      Row row = tile.row(arguments_, first_row_ + number);
      row.at.feature = first_column_ + column;
      if (row.exists && (count % 32 == 0 || i < count) &&
          (padded_values == value_size || row.at.feature < value_size)) {
        run_epilogue(arguments_, row.at, Sums<lanes>(buffer_.at<lanes>(number, column)), weights,
                     unit);
      }
    }
    __syncwarp();
    is_empty_ = true;
  }

 private:
  static FW_INLINE Sums<2> pair_of(const Sum* outputs, int half, int pair) {
    return {outputs[index_of(half, pair, 0)], outputs[index_of(half, pair, 1)]};
  }

  /// The loads of a batch are in flight together.
  FW_INLINE void merge_row(int half, const Merge& merge, const Sum* outputs) {
    constexpr int pairs = warp_columns / 8, batch = 16;
#pragma unroll
    for (int first = 0; first < pairs; first += batch) {
      Sums<2> totals[batch];
#pragma unroll
      for (int i = 0; i < batch && first + i < pairs; ++i)
        totals[i] = buffer_.own_pair(half, first + i);
#pragma unroll
      for (int i = 0; i < batch && first + i < pairs; ++i) {
        const Sums<2> sums = pair_of(outputs, half, first + i);
        buffer_.own_pair(half, first + i) = {merge.add(totals[i].at[0], sums.at[0]),
                                             merge.add(totals[i].at[1], sums.at[1])};
      }
    }
  }

  FW_INLINE void store_partial(const Tile& tile, u32 chunk, int half, const Sum* outputs,
                               RowWeights weights) const {
    const Row row = tile.row(arguments_, first_row_ + own_row(half));
    if (!row.exists) return;
    PartialRow& partial = PartialRow::of(arguments_, chunk, row.at);
    if (first_column_ + own_column(0) == 0) partial.weights = weights;
#pragma unroll
    for (int pair = 0; pair < warp_columns / 8; ++pair) {
      *reinterpret_cast<Sums<2>*>(partial.sums + first_column_ + own_column(pair)) =
          pair_of(outputs, half, pair);
    }
  }

  /// Of the four threads that hold a row, the odd ones offer that of their second half.
  FW_INLINE RowWeights weights_of(u32 row) const {
    const RowWeights offered = threadIdx.x % 2 == 0 ? rows_[0] : rows_[row_halves - 1];
    const u32 owner = row % 8 * 4 + row / 8;
    return {__shfl_sync(~0U, offered.reference, owner), __shfl_sync(~0U, offered.total, owner)};
  }

  const Arguments& arguments_;
  TotalsBuffer& buffer_;
  const u32 first_row_, first_column_;
  RowWeights rows_[2];
  bool is_empty_ = true;
};
