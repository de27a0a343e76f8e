// Finds a block's loop in a launch that several share. The host prints `GroupedLaunch`.

/// Also makes `block` count from the start of its own loop.
FW_INLINE const Arguments& find_loop(const GroupedLaunch& launch, u32& block) {
  if constexpr (max_loops == 1) return launch.loops[0];
  int loop = 0;
#pragma unroll
  for (int count = max_loops; count > 1; count -= count / 2) {
    if (launch.first_blocks[loop + count / 2] <= block) loop += count / 2;
  }
  block -= launch.first_blocks[loop];
  return launch.loops[loop];
}

/// Blocks start in the order of their numbers. To run a loop backwards, `first` is its last.
FW_INLINE u32 count_from(u32 first, u32 block) { return first == 0 ? block : first - block; }
