// Fills the multistage kernel's stages.

/// Fills one factor's part of the stages. Between `start` and `finish` comes a stage's arithmetic.
template <int number, bool = factors[number].route != Route::through_shared>
class FactorLoader {
 public:
  FW_INLINE FactorLoader(const Arguments& arguments, const Work& work)
      : prologue_(arguments, work) {}

  FW_INLINE void prefetch(const Work& /*work*/) const {}
  FW_INLINE void start(char* /*stage*/, u32 k, bool is_due) {
    if (is_due) prologue_.load(k);
  }
  FW_INLINE void finish(char* stage, u32 k, bool is_due) {
    if (is_due) prologue_.store(stage, k);
  }

 private:
  Prologue<number, threads> prologue_;
};

/// It takes the stages in order. Its copies have no branches, which would keep them from
/// overlapping with the arithmetic.
template <int number>
class FactorLoader<number, true> {
  using Tile = FactorTile<number, threads>;
  using Position = typename Tile::Position;
  static constexpr int id = Tile::factor.copied_operand, lanes = Tile::lanes,
                       bits = operands[id].bits;

 public:
  FW_INLINE FactorLoader(const Arguments& arguments, const Work& work) : arguments_(arguments) {
    const Position own = Tile::position_of(0);
    const u32 line = Tile::first_line_of(work.origin) + own.line,
              own_k = own.slice * chunk_length + own.k;
    next_ = opaque(Fragment<id, 1>::byte_at(address_at<id, Tile::lane_axis>(
        arguments, Tile::coord_of(work.origin, line), work.k_at(0) + own_k)));
    lines_left_ = opaque(Tile::line_count(arguments) - line);
    own_k_ = opaque(own_k);
  }

  /// Has L2 fetch the first stages, which it may do while the kernel before this one still runs.
  FW_INLINE void prefetch(const Work& work) const {
    constexpr int piece_lanes = 64 * 8 / bits;
    const Position own = Tile::position_of(0);
    if (Tile::inner * lanes < piece_lanes ||
        (Tile::factor.is_k_major ? own.k : own.line) % piece_lanes != 0)
      return;
#pragma unroll 1
    for (u32 stage = 0; stage < min(work.k_tiles, u32(arguments_.prefetched_stages)); ++stage) {
#pragma unroll
      for (int vector = 0; vector < Tile::vectors; ++vector) {
        const Position step = Tile::position_at(vector * threads);
        if (is_needed(vector) && k_left(step, work.k_at(stage)) > 0)
          prefetch_to_l2(next_ + offset_of(step) + stage * offset_of({0, 0, tile_k}));
      }
    }
  }

  FW_INLINE void start(char* stage, u32 k, bool is_due) {
#pragma unroll
    for (int vector = 0; vector < Tile::vectors; ++vector) {
      const Position step = Tile::position_at(vector * threads);
      int present = lanes;
      if constexpr (has_tails) {
        const int left = max(k_left(step, k), 0);
        present =
            min(Tile::factor.is_k_major || left == 0 ? left : lines_left_ - int(step.line), lanes);
      }
      copy_async<lanes * bits / 8>(Tile::address_in(stage, cursor_, vector),
                                   next_ + offset_of(step), present * bits / 8,
                                   is_due & is_needed(vector));
    }
    next_ += offset_of({0, 0, tile_k});
  }
  FW_INLINE void finish(char* /*stage*/, u32 /*k*/, bool /*is_due*/) const {}

 private:
  FW_INLINE bool is_needed(int vector) const {
    return Tile::position_of(vector).exists &
           lines_left_ > int(Tile::position_at(vector * threads).line);
  }

  FW_INLINE int k_left(Position step, u32 k) const {
    return int(arguments_.k) - int(k + own_k_ + step.slice * chunk_length + step.k);
  }

  /// In bytes.
  FW_INLINE i64 offset_of(Position distance) const {
    const auto along = [&](int axis, i64 count) {
      return axis == Tile::lane_axis ? count * bits / 8
                                     : count * (arguments_.strides[id][axis] * bits >> 3);
    };
    return along(Tile::is_left ? row_axis : column_axis, distance.line) +
           along(k_axis, distance.slice * chunk_length + distance.k);
  }

  const Arguments& arguments_;
  const Cursor<Tile::is_left> cursor_ = Tile::cursor();
  const char* next_;
  int lines_left_;
  u32 own_k_;
};

template <class Numbers = FactorNumbers>
class StageLoader;

template <int... number>
class StageLoader<Ids<number...>> : FactorLoader<number>... {
 public:
  FW_INLINE StageLoader(const Arguments& arguments, const Work& work)
      : FactorLoader<number>(arguments, work)..., work_(work) {}

  FW_INLINE void prefetch() const { (FactorLoader<number>::prefetch(work_), ...); }

  FW_INLINE void start(char* stage, u32 step) {
    (FactorLoader<number>::start(stage, work_.k_at(step), step < work_.k_tiles), ...);
    commit_copies();
  }
  FW_INLINE void finish(char* stage, u32 step) {
    (FactorLoader<number>::finish(stage, work_.k_at(step), step < work_.k_tiles), ...);
  }

 private:
  const Work& work_;
};
