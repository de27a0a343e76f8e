// The skeleton for long rows: a radix sort that starts from the lowest digit. A row is cut into
// parts, and those into tiles. Each pass takes these launches, so no block waits for another:
//
//   count     a block counts the keys with each digit in a part, and before each of its tiles;
//   scan      finds how many the parts before have. With few parts, the next launch adds them up;
//   scatter   a block sorts a tile in shared memory, and writes each digit's keys as one run.
//
// Neighbouring tiles are scattered at about the same time, so their runs join up in L2. The first
// pass reads the prologue, and the last feeds the epilogue.

constexpr int digits = 1 << digit_bits, warps = threads / 32, tile_size = threads * items;
using StoredKey = Unsigned<key_bits>;

struct Scattering {
  Value values[has_values ? tile_size : 1];
  /// The keys of each warp with each digit, and then where the first of them goes in the tile.
  u32 starts[warps][digits];
  /// What takes a key with each digit from its place in the tile to that in the row.
  u32 moves[digits];
  u32 warp_totals[2][warps];
  StoredKey keys[tile_size];
};

static_assert(digits <= threads && sizeof(Scattering) <= shared_bytes);

/// The sum of `own` over the block's earlier threads, for those that have a digit.
FW_INLINE u32 sum_before(u32 own, u32* warp_totals) {
  u32 sum = own;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const u32 earlier = __shfl_up_sync(~0U, sum, distance);
    if (threadIdx.x % 32 >= distance) sum += earlier;
  }
  if (threadIdx.x % 32 == 31) warp_totals[threadIdx.x / 32] = sum;
  __syncthreads();
#pragma unroll
  for (int warp = 0; warp < (digits - 1) / 32; ++warp) {
    if (warp < threadIdx.x / 32) sum += warp_totals[warp];
  }
  return sum - own;
}

/// The lanes that have the same digit.
FW_INLINE u32 find_peers(u32 digit) {
  u32 peers = ~0U;
#pragma unroll
  for (int bit = 0; bit < digit_bits; ++bit) {
    // Written in C++, this takes twice the instructions.
    u32 alike;
    asm volatile(
        "{ .reg .pred is_set; setp.ne.u32 is_set, %1, 0; vote.sync.ballot.b32 %0, is_set, -1;"
        "  @!is_set not.b32 %0, %0; }"
        : "=r"(alike)
        : "r"(digit & 1 << bit));
    peers &= alike;
  }
  return peers;
}

/// One row in one pass. Where threads see to digits, each has that of its own number.
class RadixPass {
 public:
  FW_INLINE RadixPass(const Arguments& arguments, Index row) : arguments_(arguments), row_(row) {}

  FW_INLINE void count(u32 part) const {
    u32* const counts = reinterpret_cast<u32*>(shared_memory);
    if (has_digit()) counts[threadIdx.x] = 0;
    const u32 end = min((part + 1) * tiles_per_part(), tiles());
    for (u32 tile = part * tiles_per_part(); tile < end; ++tile) {
      if (has_digit()) before_tile(tile)[threadIdx.x] = counts[threadIdx.x];
      is_full(tile) ? count_tile<true>(counts, tile) : count_tile<!has_tail>(counts, tile);
      __syncthreads();
    }
    if (has_digit()) in_part(part)[threadIdx.x] = counts[threadIdx.x];
  }

  /// A block takes a group of digits, and a thread one of them through a segment of the parts.
  FW_INLINE void scan(u32 group) const {
    constexpr int segments = threads / scanned_digits;
    u32* const sums = reinterpret_cast<u32*>(shared_memory);
    const u32 segment = threadIdx.x / scanned_digits, own = threadIdx.x % scanned_digits;
    const u32 digit = group * scanned_digits + own;
    const u32 begin = parts() * segment / segments, end = parts() * (segment + 1) / segments;
    u32 sum = 0;
#pragma unroll 8
    for (u32 part = begin; part < end; ++part) sum += in_part(part)[digit];
    sums[threadIdx.x] = sum;
    __syncthreads();
    sum = 0;
    for (u32 i = 0; i < segment; ++i) sum += sums[i * scanned_digits + own];
#pragma unroll 8
    for (u32 part = begin; part < end; ++part) {
      before_part(part)[digit] = sum;
      sum += __ldg(&in_part(part)[digit]);
    }
    if (segment == segments - 1) before_part(parts())[digit] = sum;
  }

  FW_INLINE void scatter(u32 tile) const {
    is_full(tile) ? scatter_tile<true>(tile) : scatter_tile<!has_tail>(tile);
  }

 private:
  /// Keys of the row that have a thread's digit.
  struct DigitCount {
    u32 before_tile = 0;
    u32 total = 0;
  };

  FW_INLINE int pass() const { return arguments_.pass; }
  FW_INLINE u32 parts() const { return arguments_.parts; }
  FW_INLINE u32 tiles() const { return arguments_.tiles; }
  FW_INLINE u32 tiles_per_part() const { return arguments_.tiles_per_part.value; }
  /// The keys from a tile's start to the row's end.
  FW_INLINE u32 keys_from(u32 tile) const { return u32(arguments_.length) - tile * tile_size; }
  /// Full tiles get code of their own, which tests no bounds.
  FW_INLINE bool is_full(u32 tile) const { return !has_tail || keys_from(tile) >= tile_size; }

  static FW_INLINE bool has_digit() { return digits == threads || threadIdx.x < digits; }
  FW_INLINE u32 digit_of(Key key) const {
    return (first_tie(key) >> pass() * digit_bits) & (digits - 1);
  }
  /// Each warp reads a run of the tile, which its lanes take in turn.
  static FW_INLINE u32 place_of(int item) {
    return threadIdx.x / 32 * (32 * items) + threadIdx.x % 32 + 32 * item;
  }

  template <class T>
  FW_INLINE T* in_workspace(i64 offset, i64 row_length) const {
    return static_cast<T*>(__cvta_global_to_generic(arguments_.workspace + offset)) +
           row_ * row_length;
  }
  // A count for each digit. That before a tile starts at its part.
  FW_INLINE u32* in_part(u32 part) const {
    return in_workspace<u32>(arguments_.counts_offsets[0], parts() * digits) + part * digits;
  }
  FW_INLINE u32* before_part(u32 part) const {
    return in_workspace<u32>(arguments_.counts_offsets[1], (parts() + 1) * digits) + part * digits;
  }
  FW_INLINE u32* before_tile(u32 tile) const {
    return in_workspace<u32>(arguments_.counts_offsets[2], tiles() * digits) + tile * digits;
  }
  FW_INLINE StoredKey* keys_after(int pass) const {
    return in_workspace<StoredKey>(arguments_.keys_offsets[pass % 2], arguments_.length);
  }
  FW_INLINE Value* values_after(int pass) const {
    return in_workspace<Value>(arguments_.values_offsets[pass % 2], arguments_.length);
  }

  template <bool is_full, bool with_values>
  FW_INLINE void read_tile(Pair (&pairs)[items], u32 tile) const {
    const u32 first = tile * tile_size, last = keys_from(tile) - 1;
    const auto place = [&](int i) { return is_full ? place_of(i) : min(place_of(i), last); };
    if (passes == 1 || pass() == 0) {
      read_pairs(arguments_, row_, pairs, [&](int i) { return first + place(i); });
#pragma unroll
      for (int i = 0; !computes_values && i < items; ++i) pairs[i].value = first + place(i);
      return;
    }
    const StoredKey* const keys = keys_after(pass() - 1) + first;
    const Value* const values = values_after(pass() - 1) + first;
#pragma unroll
    for (int i = 0; i < items; ++i) pairs[i].key = keys[place(i)];
#pragma unroll
    for (int i = 0; with_values && i < items; ++i) pairs[i].value = values[place(i)];
  }

  template <bool is_full>
  FW_INLINE void count_tile(u32* counts, u32 tile) const {
    Pair pairs[items];
    read_tile<is_full, false>(pairs, tile);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < items; ++i) {
      if (is_full || place_of(i) < keys_from(tile)) atomicAdd(&counts[digit_of(pairs[i].key)], 1);
    }
  }

  FW_INLINE DigitCount read_counts(u32 tile) const {
    if (!has_digit()) return {};
    const u32 own_part = quotient(tile, arguments_.tiles_per_part);
    DigitCount count{before_tile(tile)[threadIdx.x]};
    if constexpr (is_scanned) {
      count.before_tile += before_part(own_part)[threadIdx.x];
      count.total = before_part(parts())[threadIdx.x];
    } else {
#pragma unroll 8
      for (u32 part = 0; part < parts(); ++part) {
        if (part == own_part) count.before_tile += count.total;
        count.total += in_part(part)[threadIdx.x];
      }
    }
    return count;
  }

  template <bool is_full>
  FW_INLINE void scatter_tile(u32 tile) const {
    Scattering& shared = *reinterpret_cast<Scattering*>(shared_memory);
    Pair pairs[items];
    read_tile<is_full, has_values>(pairs, tile);
    const DigitCount in_row = read_counts(tile);
    u32* const starts = shared.starts[threadIdx.x / 32];
    const u32 lane = threadIdx.x % 32;
    for (u32 digit = lane; digit < digits; digit += 32) starts[digit] = 0;

    // A digit, and below it how many earlier keys of the warp have it. Padding sorts last.
    u32 ranks[items];
#pragma unroll
    for (int i = 0; i < items; ++i) {
      const bool exists = is_full || place_of(i) < keys_from(tile);
      const u32 digit = exists ? digit_of(pairs[i].key) : digits - 1, peers = find_peers(digit);
      __syncwarp();
      const u32 rank = starts[digit] + __popc(peers & ((1U << lane) - 1));
      __syncwarp();
      if (peers >> lane == 1) starts[digit] = rank + 1;
      ranks[i] = digit << 16 | rank;
    }
    // Its barrier also ends the ranking.
    const u32 with_lower_digits = sum_before(in_row.total, shared.warp_totals[0]);
    lay_out_tile(shared, with_lower_digits + in_row.before_tile);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < items; ++i) {
      const u32 place = starts[ranks[i] >> 16] + (ranks[i] & 0xffff);
      shared.keys[place] = pairs[i].key;
      if constexpr (has_values) shared.values[place] = pairs[i].value;
    }
    __syncthreads();
    write_tile(shared, is_full ? tile_size : keys_from(tile));
  }

  /// The tile's first key with this thread's digit goes to `first_position` of the row.
  static FW_INLINE void lay_out_tile(Scattering& shared, u32 first_position) {
    u32 total = 0;
#pragma unroll
    for (int warp = 0; has_digit() && warp < warps; ++warp)
      total += shared.starts[warp][threadIdx.x];
    u32 start = sum_before(total, shared.warp_totals[1]);
    if (!has_digit()) return;
    shared.moves[threadIdx.x] = first_position - start;
#pragma unroll
    for (int warp = 0; warp < warps; ++warp) {
      const u32 count = shared.starts[warp][threadIdx.x];
      shared.starts[warp][threadIdx.x] = start;
      start += count;
    }
  }

  FW_INLINE void write_tile(const Scattering& shared, u32 size) const {
    const auto exists = [&](int i) {
      return size == tile_size || i * threads + threadIdx.x < size;
    };
    const auto take = [&](int i, Pair& pair) {
      const u32 place = i * threads + threadIdx.x;
      pair = {shared.keys[place], has_values ? shared.values[place] : 0};
      return place + shared.moves[digit_of(pair.key)];
    };
    if (passes == 1 || pass() == passes - 1) {
#pragma unroll epilogue_copies
      for (int i = 0; i < items; ++i) {
        Pair pair;
        const u32 position = take(i, pair);
        if (exists(i) && position < u32(arguments_.count))
          write_pair(arguments_, row_, position, pair, EpilogueIds{});
      }
      return;
    }
    StoredKey* const keys = keys_after(pass());
    Value* const values = values_after(pass());
#pragma unroll
    for (int i = 0; i < items; ++i) {
      Pair pair;
      const u32 position = take(i, pair);
      if (exists(i)) keys[position] = pair.key;
      if (exists(i) && has_values) values[position] = pair.value;
    }
  }

  const Arguments& arguments_;
  Index row_;
};

extern "C" __global__ void __launch_bounds__(threads, min_blocks)
    kernel(const __grid_constant__ GroupedLaunch launch) {
  const Arguments& arguments = launch.loops[0];
  // A pass that reaches memory across the rows gives neighbouring rows to neighbouring blocks.
  const u32 rows = arguments.rows.value, blocks_per_row = arguments.blocks_per_row;
  const u32 row = arguments.is_across ? blockIdx.x % rows : blockIdx.x / blocks_per_row;
  const u32 number = arguments.is_across ? blockIdx.x / rows : blockIdx.x % blocks_per_row;
  const RadixPass pass(arguments, row);
  grid_dependency_sync();
  if (arguments.step == count_step) {
    pass.count(number);
  } else if (is_scanned && arguments.step == scan_step) {
    pass.scan(number);
  } else {
    pass.scatter(number);
  }
}
