// The skeleton for rows that fit in the registers of a block. A team of threads sorts each row,
// with `items` words in each thread. The words come and go through shared memory, so that global
// memory is reached in its own order, be that along the rows or across them.

constexpr int capacity = team * items, rows_per_block = threads / team;

/// One of the block's words.
struct Place {
  int row;
  int position;

  /// Neighbouring threads take neighbours in memory.
  template <bool is_across>
  static FW_INLINE Place at(int step) {
    const u32 number = step * threads + threadIdx.x;
    if constexpr (is_across) return {int(number % rows_per_block), int(number / rows_per_block)};
    return {int(number / capacity), int(number % capacity)};
  }

  /// The gaps spread a warp over the banks.
  FW_INLINE Word& in(Word* words) const {
    return words[row * row_pitch + position + u32(position) / items];
  }
};

extern "C" __global__ void __launch_bounds__(threads, min_blocks)
    kernel(const __grid_constant__ GroupedLaunch launch) {
  const Arguments& arguments = launch.loops[0];
  Word* const staged = reinterpret_cast<Word*>(shared_memory);
  const Index first_row = Index(blockIdx.x) * rows_per_block, rows = arguments.rows.value;
  const int length = arguments.length, count = arguments.count;
  grid_dependency_sync();

#pragma unroll 1
  for (int first = 0; first < items; first += batch) {
    Word loaded[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const auto [row, position] = Place::at<reads_across>(first + i);
      const Pair pair =
          read_pair(arguments, min(first_row + row, rows - 1), min(position, length - 1));
      loaded[i] = position < length ? Word::of(pair.key, position) : Word::padding();
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) Place::at<reads_across>(first + i).in(staged) = loaded[i];
  }
  __syncthreads();

  Word* const own = &Place{int(threadIdx.x / team), int(threadIdx.x % team * items)}.in(staged);
  Word words[items];
#pragma unroll
  for (int i = 0; i < items; ++i) words[i] = own[i];
  sort_in_team(words, team, staged);
  if constexpr (team > 32) __syncthreads();
#pragma unroll
  for (int i = 0; i < items; ++i) own[i] = words[i];
  __syncthreads();

#pragma unroll epilogue_copies
  for (int step = 0; step < items; ++step) {
    const Place place = Place::at<writes_across>(step);
    if (first_row + place.row < rows && place.position < count)
      write_word(arguments, first_row + place.row, place.position, place.in(staged));
  }
}
