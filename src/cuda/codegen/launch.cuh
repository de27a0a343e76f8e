// The parameter of a kernel whose launch several loops may share.

template <class Arguments>
struct GroupedLaunch {
  Arguments loops[max_loops];
  /// Where the blocks of each member start. Empty seats have the highest number.
  u32 first_blocks[max_loops == 1 ? 2 : max_loops];

  /// Also makes `block` count from the start of its own loop.
  FW_INLINE const Arguments& loop_of(u32& block) const {
    if constexpr (max_loops == 1) return loops[0];
    int loop = 0;
#pragma unroll
    for (int count = max_loops; count > 1; count -= count / 2) {
      if (first_blocks[loop + count / 2] <= block) loop += count / 2;
    }
    block -= first_blocks[loop];
    return loops[loop];
  }
};
