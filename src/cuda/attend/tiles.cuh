// Which rows a block of threads takes, and which blocks of keys those need.
//
// A row is one query of one head. A tile has `row_groups` groups of `group_rows` rows. A group
// holds `packed_heads` heads that share their keys, for each of `group_queries` queries.

constexpr int group_queries = group_rows / packed_heads, tile_queries = row_groups * group_queries;

using QueryMatrix = SharedMatrix<group_rows, padded_head>;
using KeyMatrix = SharedMatrix<block_keys, padded_head>;
using ValueMatrix = SharedMatrix<block_keys, padded_values>;

struct Tile {
  int batch, key_head, first_head, first_query;
  /// The keys that are in use.
  int length;

  FW_INLINE Row row(const Arguments& arguments, u32 number) const {
    const u32 own = number % group_rows;
    const int query = first_query + number / group_rows * group_queries + own / packed_heads;
    const int last = last_query(arguments);
    return {{batch, key_head, first_head + int(own % packed_heads), min(query, last)},
            own < group_queries * packed_heads && query <= last};
  }

  FW_INLINE int last_query(const Arguments& arguments) const {
    return min(first_query + tile_queries, int(arguments.queries.value)) - 1;
  }

  /// A query attends only to the keys before this. It may be negative.
  FW_INLINE int limit_of(const Arguments& arguments, int query) const {
    return is_causal ? min(length - int(arguments.queries.value) + query + 1, length) : length;
  }
};

/// A tile, and the keys that go with it.
struct Work {
  Tile tile;
  int first_key, end_key;
};

/// A line is the tiles of one set of heads. Lines are taken in bands whose keys and values stay in
/// L2, and each band from its last queries to its first, since causal attention makes those cheap.
FW_INLINE Work work_at(const Arguments& arguments, u32 number) {
  Index chunk = number;
  Index band = Index(arguments.chunk_tiles.value) - 1 -
               (is_split ? divmod(chunk, arguments.chunk_tiles) : chunk);
  Index query_tile = divmod(band, arguments.band_tiles);
  Index line = divmod(query_tile, arguments.band_heights[band == Index(arguments.whole_bands)]) +
               band * Index(arguments.band_heights[0].value);
  const int pack = divmod(line, arguments.packs), key_head = divmod(line, arguments.key_heads);

  const Tile tile{int(line), key_head, pack * packed_heads, int(query_tile) * tile_queries,
                  length_of(arguments, line)};
  const int first = is_split ? int(chunk) * chunk_keys : 0;
  const int limit = tile.limit_of(arguments, tile.last_query(arguments));
  return {tile, first, is_split ? min(limit, first + chunk_keys) : limit};
}

/// Each wave runs the other way than the one before, which evens out tiles of falling cost.
FW_INLINE u32 tile_in_wave(u32 wave) {
  return wave * gridDim.x + (wave % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
}

struct Block {
  int first_key;
  /// Whether some row may not attend to some key, and whether it takes the mask to tell.
  bool is_partial, needs_mask;
};

/// Steps through the blocks that some row attends to. A whole warp uses it, and looks at the mask's
/// coverage of a block in each thread.
class BlockCursor {
 public:
  FW_INLINE BlockCursor(const Arguments& arguments, const Work& work)
      : arguments_(arguments), work_(work), next_key_(work.first_key) {}

  /// Unless it is split, a tile with no keys still needs its zeros, and gets one masked block.
  FW_INLINE bool take_first(Block& block) {
    block = {0, true, has_mask};
    return take_next(block) || !is_split;
  }

  FW_INLINE bool take_next(Block& block) {
    int key = next_key_;
    bool needs_mask = false;
    if constexpr (has_mask) {
      for (; wanted_ == 0 && next_key_ < work_.end_key; next_key_ += 32 * block_keys) survey();
      if (wanted_ == 0) return false;
      const int lane = __ffs(wanted_) - 1;
      wanted_ &= wanted_ - 1;
      key = next_key_ - (32 - lane) * block_keys;
      needs_mask = (partial_ >> lane & 1) != 0;
    } else {
      if (key >= work_.end_key) return false;
      next_key_ += block_keys;
    }
    const Tile& tile = work_.tile;
    block = {
        key,
        needs_mask || has_factor_ || key + block_keys > tile.limit_of(arguments_, tile.first_query),
        needs_mask};
    return true;
  }

 private:
  FW_INLINE void survey() {
    const Tile& tile = work_.tile;
    const int key = next_key_ + threadIdx.x % 32 * block_keys;
    const int heads = any_varies_along(CoverageCode::Operands{}, head_axis) ? packed_heads : 1;
    bool is_wanted = false, is_partial = false;
#pragma unroll 1
    for (int i = tile.first_query / granule_queries * heads;
         key < work_.end_key && i / heads * granule_queries <= tile.last_query(arguments_); ++i) {
      const auto coverage = Coverage(u32(evaluate<CoverageCode>(
          arguments_, {tile.batch, tile.key_head, tile.first_head + i % heads,
                       i / heads * granule_queries, key})));
      is_wanted |= coverage != Coverage::nothing;
      is_partial |= coverage != Coverage::everything;
    }
    wanted_ = __ballot_sync(~0U, is_wanted);
    partial_ = __ballot_sync(~0U, is_partial);
  }

  const Arguments& arguments_;
  const Work& work_;
  /// An unusual scale is applied with the mask, so that other blocks need not ask about it.
  const bool has_factor_ = SoftmaxScale(arguments_).factor != 1;
  int next_key_;
  /// A bit for each of the 32 blocks before `next_key_`.
  u32 wanted_ = 0, partial_ = 0;
};

FW_INLINE bool are_in_one_chunk(const Block& a, const Block& b) {
  return u32(a.first_key) / chunk_keys == u32(b.first_key) / chunk_keys;
}

template <int warps>
FW_INLINE void load_queries(const Arguments& arguments, QueryMatrix& matrix, u32 warp,
                            const Tile tile, int group) {
  load_rows<QueryCode, warps>(arguments, matrix, warp, [&](u32 row) {
    return tile.row(arguments, group * group_rows + row);
  });
}

template <class Code, int warps, class Matrix>
FW_INLINE void load_block(const Arguments& arguments, Matrix& matrix, u32 warp, const Tile tile,
                          int first_key) {
  load_rows<Code, warps>(arguments, matrix, warp, [&](int row) {
    const int key = first_key + row;
    return Row{{tile.batch, tile.key_head, 0, 0, max(min(key, tile.length - 1), 0)},
               key < tile.length};
  });
}
