// Finds the total of the parts of a row that earlier blocks take, in one pass and in a fixed order.
//
// Each block publishes the total of its part in the workspace, at level 0. The last of each `radix`
// neighbours at a level also publishes their total, at the next. A block then needs fewer than
// `radix` entries of each level, and no entry waits for a prefix. It waits only for blocks with
// lower numbers, which start no later than it does.

using Entry = Accumulators<0, 1>;

constexpr int radix_bits = log2_of(radix);
constexpr int block_rows = rows_per_block * row_lanes;
/// Each 32 bits of an entry share a word with a flag, so that no fence has to order the two.
constexpr int entry_words = Entry::bytes / 4;

struct EntryBits {
  u32 pieces[entry_words];
};

template <int levels>
class LookBack {
 public:
  FW_INLINE LookBack(const Arguments& arguments, u32 row_block, u32 part)
      : words_(reinterpret_cast<volatile u64*>(arguments.workspace) +
               row_block * arguments.words_per_row_block),
        last_part_(arguments.parts - 1),
        part_(part) {}

  /// Takes the totals of the rows of one thread, from `first_row` on.
  FW_INLINE void publish(int first_row, const Totals& totals) const {
#pragma unroll
    for (int lane = 0; lane < row_lanes; ++lane)
      publish(0, first_row + lane, reinterpret_cast<const Entry*>(totals.words)[lane]);
  }

  /// All of the block's threads must call it.
  FW_INLINE Totals find_prefix(int first_row) const {
    // For each binary digit of the part's number, the total of that subtree.
    __shared__ __align__(16) Entry subtrees[levels * radix_bits + 1][block_rows];
    collect(subtrees);
    __syncthreads();
    Entry* prefixes = subtrees[levels * radix_bits];
    if (threadIdx.x < block_rows) {
      Entry before = Entry::identity();
      for (u32 digits = part_; digits != 0;) {
        const int digit = 31 - __clz(digits);
        before = before + subtrees[digit][threadIdx.x];
        digits -= 1 << digit;
      }
      prefixes[threadIdx.x] = before;
    }
    __syncthreads();
    return *reinterpret_cast<const Totals*>(prefixes + first_row);
  }

 private:
  /// One thread's share of a round: an entry of one row, in the group that holds this part.
  struct Task {
    int level;
    int row;
    int position;
    /// This part's own position in the group.
    int digit;
    bool publishes;

    FW_INLINE bool reads() const { return level < levels && (position < digit || publishes); }
  };

  /// A warp has only one level in a round, so it never waits for itself.
  FW_INLINE Task task_of(int round) const {
    const int number = round * threads + threadIdx.x, level = number / (block_rows * radix);
    const int shift = min(level, levels - 1) * radix_bits;
    return {level, number / radix % block_rows, number % radix, int(part_ >> shift) % radix,
            level + 1 < levels && ends_subtree(part_, radix << shift)};
  }

  FW_INLINE volatile u64* words_of(int level, int row, int position) const {
    u32 group = part_ >> (level + 1) * radix_bits;
#pragma unroll
    for (int lower = 0; lower + 1 < levels; ++lower)
      group += lower < level ? (last_part_ >> (lower + 1) * radix_bits) + 1 : 0;
    return words_ + ((u64(group) * block_rows + row) * radix + position) * entry_words;
  }

  FW_INLINE void publish(int level, int row, const Entry& entry) const {
    volatile u64* words = words_of(level, row, (part_ >> level * radix_bits) % radix);
    const EntryBits bits = bit_cast<EntryBits>(entry);
#pragma unroll
    for (int i = 0; i < entry_words; ++i) words[i] = join_halves(bits.pieces[i], 1);
  }

  FW_INLINE void collect(Entry (*subtrees)[block_rows]) const {
    constexpr int rounds = (levels * block_rows * radix + threads - 1) / threads;
    // Most entries are there at the first try, so those loads are all in flight at once.
    u64 seen[rounds][entry_words];
#pragma unroll
    for (int round = 0; round < rounds; ++round) {
      const Task task = task_of(round);
#pragma unroll
      for (int i = 0; i < entry_words; ++i)
        seen[round][i] =
            task.reads() ? words_of(task.level, task.row, task.position)[i] : 1ULL << 32;
    }
#pragma unroll
    for (int round = 0; round < rounds; ++round) {
      const Task task = task_of(round);
      EntryBits bits;
#pragma unroll
      for (int i = 0; i < entry_words; ++i) {
        while (seen[round][i] >> 32 == 0)
          seen[round][i] = words_of(task.level, task.row, task.position)[i];
        bits.pieces[i] = seen[round][i];
      }
      WarpTree<radix, Entry> tree;
      const Entry total = tree.sweep_up(bit_cast<Entry>(bits));
      if (task.publishes && task.position == 0) publish(task.level + 1, task.row, total);
      const int height = __ffs(task.position + 1) - 1;
      if (task.level < levels && end_of_subtree(task.digit, 1 << height) == task.position)
        subtrees[task.level * radix_bits + height][task.row] = tree.subtree;
    }
  }

  volatile u64* words_;
  u32 last_part_;
  u32 part_;
};
