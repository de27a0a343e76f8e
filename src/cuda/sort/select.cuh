// The skeleton for the first few results of a sort. A team of threads takes a row, or a part of a
// long one, and a second launch then selects from the parts' results in the same way.
//
// Each thread finds the least word of its share, as in a reduction. The `count`th lowest of those
// bounds every result, and only `count` threads have a word within that bound. The team reads their
// shares again, which leaves little more than `count` candidates to sort.

constexpr int teams = threads / team;

struct Selecting {
  Word exchanged[threads];
  Word candidates[teams][team];
  /// The threads whose shares hold the results.
  int chosen[teams][team / 2];
  Word bound[teams];
  int chosen_count[teams];
  /// It goes on counting past the room for candidates.
  int candidate_count[teams];
};

/// Part of a row. A thread's share is every `team`th vector.
struct RowPart {
  static constexpr int vector_length = lanes;

  const Arguments& arguments;
  Index row;
  u32 begin;
  u32 length;

  template <class... Fragments>
  FW_INLINE Key least_key(Fragments... fragments) const {
    Key least = ~Key(0);
    run_lanes<prologue::Code, lanes>(
        arguments.scalars,
        [&](int lane, Port* ports) {
          (fragments.to_ports(lane, ports), ...);
          return true;
        },
        [&](int, const Port* ports) { least = min(least, pair_in(ports).key); });
    return least;
  }

  /// A vector's least key stands at its last position, which orders it among the other vectors.
  template <int... id>
  FW_INLINE Word least_of_vector(u32 vector, Ids<id...>) const {
    const u32 first = begin + vector * lanes;
    return Word::of(least_key(RowFragment<id, lanes>(arguments, row, first)...), first + lanes - 1);
  }

  FW_INLINE Word least_of_share(u32 thread) const {
    const u32 vectors = length / lanes;
    Word least = Word::padding();
#pragma unroll 1
    for (u32 first = thread; first < vectors; first += steps * team) {
#pragma unroll
      for (int step = 0; step < steps; ++step) {
        const u32 vector = first + step * team;
        least = lesser(least, least_of_vector(vector < vectors ? vector : first, PrologueIds{}));
      }
    }
    if (has_tail && length % lanes != 0 && vectors % team == thread) {
      Pair tail[lanes];
      read_pairs(arguments, row, tail,
                 [&](int i) { return begin + min(vectors * lanes + i, length - 1); });
#pragma unroll
      for (const Pair& pair : tail) least = lesser(least, Word::of(pair.key, begin + length - 1));
    }
    return least;
  }

  FW_INLINE void read(Word (&words)[batch], const u32 (&offsets)[batch]) const {
    Pair pairs[batch];
    read_pairs(arguments, row, pairs, [&](int i) { return begin + min(offsets[i], length - 1); });
#pragma unroll
    for (int i = 0; i < batch; ++i) words[i] = Word::of(pairs[i].key, begin + offsets[i]);
  }
};

/// The results of all the parts of a row.
struct PartResults {
  static constexpr int vector_length = 1;

  const Word* results;
  u32 length;

  FW_INLINE Word least_of_share(u32 thread) const {
    constexpr int in_flight = 8;
    Word least = Word::padding();
#pragma unroll 1
    for (u32 first = thread; first < length; first += in_flight * team) {
#pragma unroll
      for (int i = 0; i < in_flight; ++i)
        least = lesser(least, results[first + i * team < length ? first + i * team : first]);
    }
    return least;
  }

  FW_INLINE void read(Word (&words)[batch], const u32 (&offsets)[batch]) const {
#pragma unroll
    for (int i = 0; i < batch; ++i) words[i] = results[min(offsets[i], length - 1)];
  }
};

/// A thread's view of its team's selection. The teams of a block go through its barriers together.
class Selection {
 public:
  FW_INLINE explicit Selection(const Arguments& arguments)
      : arguments_(arguments), count_(arguments.count_divisor.value) {}

  /// Thread i of the team gets result i. `longest` bounds the length of every team's source.
  template <class Source>
  FW_INLINE Word run(const Source& source, u32 longest) {
    choose_shares(source.least_of_share(thread_));

    constexpr int vector_length = Source::vector_length;
    const u32 vectors = (longest - 1) / (team * vector_length) + 1;
    const int chosen_count = shared_.chosen_count[team_];
#pragma unroll 1
    for (u32 first = 0; first < vectors * count_ * vector_length; first += batch * team) {
      u32 offsets[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const u32 number = first + i * team + thread_;
        Index step = number / vector_length;
        const int share = divmod(step, arguments_.count_divisor);
        const u32 vector = u32(step) * team + shared_.chosen[team_][share];
        offsets[i] = share < chosen_count && step < vectors
                         ? vector * vector_length + number % vector_length
                         : source.length;
      }
      Word words[batch];
      source.read(words, offsets);
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (offsets[i] >= source.length) words[i] = Word::padding();
      }
      while (__syncthreads_or(!offer(words))) tighten();
    }
    return sort_candidates();
  }

 private:
  FW_INLINE bool is_within(Word word) const { return !(bound_ < word) && word < Word::padding(); }

  FW_INLINE void choose_shares(Word least) {
    Word sorted[1] = {least};
    sort_in_team(sorted, team, shared_.exchanged);
    if (thread_ == count_ - 1) {
      shared_.bound[team_] = sorted[0];
      shared_.chosen_count[team_] = shared_.candidate_count[team_] = 0;
    }
    __syncthreads();
    bound_ = shared_.bound[team_];
    if (is_within(least))
      shared_.chosen[team_][atomicAdd(&shared_.chosen_count[team_], 1)] = thread_;
    __syncthreads();
  }

  /// Moves the words that are within the bound to the candidates. Returns whether all found room.
  FW_INLINE bool offer(Word (&words)[batch]) {
    bool has_room = true;
#pragma unroll
    for (Word& word : words) {
      if (!is_within(word)) continue;
      const int slot = atomicAdd(&shared_.candidate_count[team_], 1);
      has_room = slot < team;
      if (has_room) shared_.candidates[team_][slot] = word, word = Word::padding();
    }
    return has_room;
  }

  FW_INLINE Word sort_candidates() {
    // The shuffle shows the compiler that a warp's threads agree.
    const int size = shuffle(0, shared_.candidate_count[team_]);
    Word sorted[1] = {thread_ < size ? shared_.candidates[team_][thread_] : Word::padding()};
    sort_in_team(sorted, size, shared_.exchanged);
    return sorted[0];
  }

  /// Keeps only the best candidates.
  FW_INLINE void tighten() {
    const Word sorted = sort_candidates();
    __syncthreads();
    shared_.candidates[team_][thread_] = sorted;
    if (thread_ == 0) shared_.candidate_count[team_] = min(shared_.candidate_count[team_], count_);
    __syncthreads();
    bound_ = lesser(bound_, shared_.candidates[team_][count_ - 1]);
    __syncthreads();
  }

  const Arguments& arguments_;
  const int count_;
  Selecting& shared_ = *reinterpret_cast<Selecting*>(shared_memory);
  const int team_ = threadIdx.x / team, thread_ = threadIdx.x % team;
  Word bound_;
};

static_assert(sizeof(Selecting) <= shared_bytes);

extern "C" __global__ void __launch_bounds__(threads, min_blocks)
    kernel(const __grid_constant__ GroupedLaunch launch) {
  const Arguments& arguments = launch.loops[0];
  Index part = blockIdx.x;
  const Index wanted_row = divmod(part, arguments.row_blocks) * teams + threadIdx.x / team;
  const Index row = min(wanted_row, Index(arguments.rows.value) - 1);
  const u32 count = arguments.count, part_length = arguments.part_length, parts = arguments.parts;
  const u32 thread = threadIdx.x % team;
  Word* const results = reinterpret_cast<Word*>(arguments.workspace) + i64(row) * parts * count;
  const bool is_merging = is_split && arguments.is_merging;
  grid_dependency_sync();

  Selection selection(arguments);
  const u32 begin = u32(part) * part_length;
  const Word word = is_merging
                        ? selection.run(PartResults{results, parts * count}, parts * count)
                        : selection.run(RowPart{arguments, row, begin,
                                                min(part_length, u32(arguments.length) - begin)},
                                        part_length);
  if (wanted_row != row || thread >= count) return;
  if (is_split && !is_merging) {
    results[u32(part) * count + thread] = word;
  } else {
    write_word(arguments, row, thread, word);
  }
}
