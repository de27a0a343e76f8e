// The wgmma kernel's stages in shared memory, and how they are filled: a plain factor by TMA, and
// any other by its prologue.

struct alignas(1024) Stage {
  char bytes[stage_bytes];
};

struct Pipeline {
  Stage stage[stages];
  Barrier full[stages];
  Barrier empty[stages];
  StageScales scales[is_scaled ? stages : 1];

  /// Stages are counted through all the tiles.
  FW_INLINE void wait_until_empty(u32 count) {
    empty[count % stages].wait_for_phase(count / stages - 1);
  }
};

/// A position in the pipeline of stages.
struct PipelineState {
  u32 slot = 0, phase = 0;

  FW_INLINE void advance() {
    if (++slot == stages) slot = 0, ++phase;
  }
};

/// The tile that this block takes in a wave.
FW_INLINE u32 tile_at(u32 wave) {
  return blockIdx.x / cluster_blocks + wave * (gridDim.x / cluster_blocks);
}

/// `begin_tile(work)` returns a function of `(count, k)`, which this calls for every `turns`-th
/// stage. It returns how many stages the block has.
template <u32 turns, class BeginTile>
FW_INLINE u32 for_each_stage(const Arguments& arguments, u32 turn, BeginTile begin_tile) {
  u32 count = turn, first_of_tile = 0;
  for (u32 wave = 0; tile_at(wave) < u32(arguments.tiles); ++wave) {
    const Work work = work_at(arguments, tile_at(wave));
    auto take = begin_tile(work);
#pragma unroll 1
    for (; count - first_of_tile < work.k_tiles; count += turns)
      take(count, work.k_at(count - first_of_tile));
    first_of_tile += work.k_tiles;
  }
  return first_of_tile;
}

/// The three warps that TMA leaves idle take the stages in turn.
FW_INLINE void produce_scales(const Arguments& arguments, Pipeline& pipeline, u32 turn) {
  for_each_stage<3>(arguments, turn, [&](const Work& work) {
    return [&, origin = work.origin](u32 count, u32 k) {
      const ScaleLoader loader(arguments, origin, k);
      pipeline.wait_until_empty(count);
      loader.store(pipeline.scales[count % stages]);
      __syncwarp();
      if (threadIdx.x % 32 == 0) pipeline.full[count % stages].arrive();
    };
  });
}

/// They differ in the lines of a box.
struct FactorMaps {
  TensorMap whole, edge;
};

template <int number>
constexpr bool is_copied = factors[number].route == Route::plain;

/// One factor's part of the stages of one tile.
template <int number, bool = is_copied<number>>
class FactorProducer {
 public:
  FW_INLINE FactorProducer(const Arguments& arguments, const Work& work)
      : prologue_(arguments, work) {}

  FW_INLINE u32 copied_bytes() const { return 0; }
  FW_INLINE void load(u32 k) { prologue_.load(k); }
  FW_INLINE void copy(const FactorMaps& /*maps*/, Stage& /*stage*/, u32 /*k*/,
                      Barrier& /*full*/) const {}
  FW_INLINE void compute(Stage& stage, u32 k) { prologue_.store(stage.bytes, k); }

 private:
  Prologue<number, 128> prologue_;
};

/// Each block of a cluster multicasts its share of a right factor to all. TMA is slow to fill lines
/// past the edge, and their sums are never used, so it copies none.
template <int number>
class FactorProducer<number, true> {
  static constexpr Factor factor = factors[number];
  static constexpr int lines = number == 0 ? tile_rows : result_columns;
  static constexpr int sharers = number == 0 ? 1 : cluster_blocks, share = lines / sharers;

 public:
  FW_INLINE FactorProducer(const Arguments& arguments, const Work& work)
      : batch_(arguments.strides[factor.copied_operand][batch_axis] != 0 ? work.origin.batch : 0),
        origin_(number == 0 ? work.origin.row : work.origin.column),
        lines_left_(int(number == 0 ? arguments.rows : arguments.columns) - int(origin_)) {}

  /// What reaches this block for each stage.
  FW_INLINE u32 copied_bytes() const {
    const int present = min(max(lines_left_, 0), lines);
    return (factor.is_k_major ? present : (present + Box::lines - 1) & -Box::lines) *
           Box::line_bytes;
  }

  FW_INLINE void load(u32 /*k*/) const {}
  FW_INLINE void compute(Stage& /*stage*/, u32 /*k*/) const {}

  /// K-major lines are one box, and others a box for each 64.
  FW_INLINE void copy(const FactorMaps& maps, Stage& stage, u32 k, Barrier& full) const {
    const int first = blockIdx.x % sharers * share, left = lines_left_ - first;
    const u32 line = (number == 0 ? 0 : (number - 1) * lines) + first;
    char* const own = stage.bytes + SideLayout < number == 0 > ::start + line * Box::line_bytes;
    if constexpr (factor.is_k_major) {
      const TensorMap& map = left >= share ? maps.whole : maps.edge;
      if (left > 0) map.copy<(sharers > 1)>(own, k, origin_ + first, batch_, full);
    } else {
#pragma unroll
      for (int i = 0; i < share; i += Box::lines) {
        if (i < left)
          maps.whole.copy<(sharers > 1)>(own + i * Box::line_bytes, origin_ + first + i, k, batch_,
                                         full);
      }
    }
  }

 private:
  const u32 batch_, origin_;
  const int lines_left_;
};

template <int... number>
FW_INLINE void prefetch_tensor_maps(const FactorMaps* maps, Ids<number...>) {
  ((is_copied<number> ? maps[number].whole.prefetch() : void()), ...);
}

template <class Numbers = FactorNumbers>
class Producer;

/// Without prologues, it is one thread. With them it is a warpgroup, and several take the stages in
/// turn, so that each can wait for its loads while the others compute.
template <int... number>
class Producer<Ids<number...>> : FactorProducer<number>... {
  static constexpr bool copies = (is_copied<number> || ...);
  static constexpr u32 turns = prologue_warpgroups > 0 ? prologue_warpgroups : 1;

 public:
  static constexpr int arrivals = (copies ? 1 : 0) + (prologue_warpgroups > 0 ? 4 : 0);

  static FW_INLINE void run(const Arguments& arguments, const FactorMaps* maps, Pipeline& pipeline,
                            u32 turn) {
    const u32 total = for_each_stage<turns>(arguments, turn, [&](const Work& work) {
      return [&, producer = Producer(arguments, work)](u32 count, u32 k) mutable {
        producer.fill(maps, pipeline, count, k);
      };
    });
    // The block must outlive the other blocks' arrivals at its barriers.
    for (int i = 0; cluster_blocks > 1 && i < stages; ++i) pipeline.wait_until_empty(total + i);
  }

 private:
  FW_INLINE Producer(const Arguments& arguments, const Work& work)
      : FactorProducer<number>(arguments, work)... {}

  FW_INLINE void fill(const FactorMaps* maps, Pipeline& pipeline, u32 count, u32 k) {
    Stage& stage = pipeline.stage[count % stages];
    Barrier& full = pipeline.full[count % stages];
    (FactorProducer<number>::load(k), ...);
    pipeline.wait_until_empty(count);
    if (copies && (prologue_warpgroups == 0 || (warp_index() % 4 == 0 && elect_one_sync()))) {
      full.arrive_and_expect((FactorProducer<number>::copied_bytes() + ...));
      (FactorProducer<number>::copy(maps[number], stage, k, full), ...);
    }
    if constexpr (prologue_warpgroups > 0) {
      (FactorProducer<number>::compute(stage, k), ...);
      fence_for_async_proxy();
      __syncwarp();
      if (threadIdx.x % 32 == 0) full.arrive();
    }
  }
};
