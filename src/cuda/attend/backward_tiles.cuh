// Which rows a block of threads takes in one pass of attention's backward kernel, and which blocks
// of columns those need.
//
// A pass that `owns_keys` has keys for rows, and for columns the queries of each head of their
// group in turn. The other has one head's queries for rows, and keys for columns. So each sum stays
// in one thread from start to end. Rows and columns both have a matrix of the head size and one of
// the value size: the queries and their cotangents, or the keys and their values.

template <class OfKeys, class OfQueries>
using ByRole = typename Conditional<owns_keys, OfKeys, OfQueries>::Type;

using RowHeadCode = ByRole<KeyCode, QueryCode>;
using RowValueCode = ByRole<ValueCode, CotangentCode>;
using ColumnHeadCode = ByRole<QueryCode, KeyCode>;
using ColumnValueCode = ByRole<CotangentCode, ValueCode>;
using RowWordCode = ByRole<KeyWordCode, QueryWordCode>;
using ColumnWordCode = ByRole<QueryWordCode, KeyWordCode>;

template <int rows>
struct Matrices {
  using Heads = SharedMatrix<rows, padded_head>;
  using Values = SharedMatrix<rows, padded_values>;

  Heads heads;
  Values values;

  /// A value that is not finite reaches only gradients that are then hidden, or should be NaN.
  template <bool are_keys, int threads>
  FW_INLINE void make_factors_finite() {
    make_finite<threads>(heads);
    if (!are_keys) make_finite<threads>(values);
  }
};

FW_INLINE int row_count(const Arguments& arguments) {
  return owns_keys ? arguments.keys : arguments.queries;
}
FW_INLINE int column_count(const Arguments& arguments) {
  return owns_keys ? arguments.queries : arguments.keys;
}

FW_INLINE u32 first_block(const Arguments& arguments) {
  return pass_number > 0 ? arguments.pass_ends[pass_number - 1] : 0;
}

struct Block {
  int head, first_column;
  /// Whether some query may not attend to some key, and whether it takes the mask to tell.
  bool is_partial, needs_mask;
};

struct Tile {
  int batch, key_head, head, first_row;
  /// The keys that are in use.
  int length;

  FW_INLINE Position at(int own_head, int row, int column) const {
    return {batch, key_head, own_head, owns_keys ? column : row, owns_keys ? row : column};
  }

  /// A query attends only to the keys before this. It may be negative.
  FW_INLINE int limit_of(const Arguments& arguments, int query) const {
    return is_causal ? min(length - int(arguments.queries) + query + 1, length) : length;
  }

  /// No earlier query attends to the key. It may be negative.
  FW_INLINE int first_query_of(const Arguments& arguments, int key) const {
    return key >= length ? int(arguments.queries)
           : is_causal   ? key - length + int(arguments.queries)
                         : 0;
  }

  /// Of one of its rows, or of the last that exists.
  FW_INLINE Position row_at(const Arguments& arguments, u32 row) const {
    return at(head, min(first_row + int(row), row_count(arguments) - 1), 0);
  }

  FW_INLINE int end_row(const Arguments& arguments) const {
    return min(first_row + tile_rows, row_count(arguments));
  }
};

FW_INLINE u32 tiles_in_line(const Arguments& arguments) {
  return (row_count(arguments) + tile_rows - 1) / tile_rows;
}

/// A line is the tiles of one head. Lines are taken in bands whose columns stay in L2, and each
/// band from the tiles that causal attention makes long to those that it makes short.
FW_INLINE Tile tile_at(const Arguments& arguments, u32 number) {
  const u32 heads = owns_keys ? 1 : arguments.group, line_tiles = tiles_in_line(arguments);
  const u32 full_height = heads * u32(arguments.band_heads);
  const u32 first_line = number / (full_height * line_tiles) * full_height;
  const u32 height = min(full_height, heads * u32(arguments.all_key_heads) - first_line);
  number -= first_line * line_tiles;
  const u32 line = first_line + number % height, place = number / height;
  const u32 key_head = line / heads, batch = key_head / u32(arguments.key_heads);
  return {int(batch), int(key_head % u32(arguments.key_heads)), int(line % heads),
          int(owns_keys ? place : line_tiles - 1 - place) * tile_rows, length_of(arguments, batch)};
}

/// Steps through the blocks in which some query attends to some key. A whole warp uses it, and
/// looks at a block in each thread.
class BlockCursor {
 public:
  FW_INLINE BlockCursor(const Arguments& arguments, const Tile& tile)
      : arguments_(arguments), tile_(tile) {
    if constexpr (owns_keys) {
      const int first = max(tile.first_query_of(arguments, tile.first_row), 0);
      begin_ = first / granule_queries * granule_queries;
      end_ = first < arguments.queries ? int(arguments.queries) : 0;
    } else {
      end_ = tile.limit_of(arguments, tile.end_row(arguments) - 1);
    }
    next_ = begin_;
  }

  FW_INLINE bool take(Block& block) {
    for (; wanted_ == 0; next_ += 32 * block_columns) {
      if (next_ >= end_) {
        if (!owns_keys || head_ + 1 == arguments_.group) return false;
        ++head_, next_ = begin_;
      }
      survey();
    }
    const int lane = __ffs(wanted_) - 1;
    wanted_ &= wanted_ - 1;
    block = {head_, next_ - (32 - lane) * block_columns, (partial_ >> lane & 1) != 0,
             (masked_ >> lane & 1) != 0};
    return true;
  }

 private:
  FW_INLINE void survey() {
    const int column = next_ + threadIdx.x % 32 * block_columns;
    const Position first = tile_.at(head_, tile_.first_row, column);
    const Position end = tile_.at(head_, tile_.end_row(arguments_), column + block_columns);
    bool is_wanted = !has_mask && column < end_, needs_mask = false;
    if constexpr (has_mask) {
      Position at = first;
#pragma unroll 1
      for (at.query -= at.query % granule_queries;
           column < end_ && at.query < min(end.query, int(arguments_.queries));
           at.query += granule_queries) {
#pragma unroll 1
        for (at.key = first.key - first.key % granule_keys; at.key < min(end.key, tile_.length);
             at.key += granule_keys) {
          const auto coverage = Coverage(u32(evaluate<CoverageCode>(arguments_, at)));
          is_wanted |= coverage != Coverage::nothing;
          needs_mask |= coverage != Coverage::everything;
        }
      }
    }
    wanted_ = __ballot_sync(~0U, is_wanted);
    masked_ = __ballot_sync(~0U, needs_mask);
    partial_ = masked_ | __ballot_sync(~0U, end.key > tile_.limit_of(arguments_, first.query) ||
                                                end.query > arguments_.queries);
  }

  const Arguments& arguments_;
  const Tile tile_;
  int head_ = tile_.head;
  int begin_ = 0, end_, next_;
  /// A bit for each of the 32 blocks before `next_`.
  u32 wanted_ = 0, partial_ = 0, masked_ = 0;
};
