// The parameter of a kernel whose launch several loops may share.

template <class Arguments>
struct Launch {
  Arguments members[seats];
  /// Where the blocks of each member start. Empty seats have the highest number.
  u32 first_blocks[seats == 1 ? 2 : seats];

  /// Also makes `block` count from the start of its own loop.
  FW_INLINE const Arguments& member_of(u32& block) const {
    if constexpr (seats == 1) return members[0];
    int seat = 0;
#pragma unroll
    for (int count = seats; count > 1; count -= count / 2) {
      if (first_blocks[seat + count / 2] <= block) seat += count / 2;
    }
    block -= first_blocks[seat];
    return members[seat];
  }
};
