// Hopper's TMA and wgmma instructions, with CUTLASS's names. The host generates `wgmma` itself.

/// True for one thread of the warp. Unlike a test of its number, this tells the compiler so.
FW_INLINE bool elect_one_sync() {
  u32 chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(chosen));
  return chosen != 0;
}

/// A CUtensorMap.
struct alignas(64) TensorMap {
  u64 opaque[16];

  FW_INLINE void prefetch() const {
    asm volatile("prefetch.tensormap [%0];" ::"l"(this) : "memory");
  }

  /// Starts copying the box at (x, y, z), with zeros for what lies outside the tensor. With
  /// `to_cluster`, every block of the cluster receives it.
  template <bool to_cluster>
  FW_INLINE void copy(void* to, u32 x, u32 y, u32 z, Barrier& barrier) const {
#define FW_COPY_BOX "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define FW_OPERANDS \
  "r"(shared_address(to)), "l"(this), "r"(x), "r"(y), "r"(z), "r"(shared_address(&barrier))
    if constexpr (to_cluster) {
      constexpr u16 all_blocks = (1 << cluster_blocks) - 1;
      asm volatile(FW_COPY_BOX
                   ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::FW_OPERANDS,
                   "h"(all_blocks)
                   : "memory");
    } else {
      asm volatile(FW_COPY_BOX " [%0], [%1, {%2, %3, %4}], [%5];" ::FW_OPERANDS : "memory");
    }
  }

  FW_INLINE void copy(void* to, const int (&at)[5], Barrier& barrier) const {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(shared_address(to)),
        "l"(this), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]),
        "r"(shared_address(&barrier))
        : "memory");
  }
};

/// 64 lines of 128 bytes, swizzled as TMA writes them and wgmma reads them.
struct Box {
  static constexpr int lines = 64, line_bytes = 128, bytes = lines * line_bytes;
  /// One instruction takes a quarter of a box's K.
  static constexpr int slices = 4;
};

/// How the tensor cores address a box: in units of 16 bytes, within its own block.
struct BoxDescriptor {
  u32 start;

  static FW_INLINE BoxDescriptor of(const char* box) {
    return {(shared_address(box) & 0x3FFFF) / 16};
  }
  FW_INLINE BoxDescriptor after(u32 count, u32 bytes) const {
    return {start + count * (bytes / 16)};
  }

  /// The descriptor of a slice of this box, and of the boxes after it.
  template <bool is_k_major, int box_bytes = Box::bytes>
  FW_INLINE u64 describe(int slice) const {
    constexpr u32 swizzled = 1U << 30, to_next_8_lines = 8 * Box::line_bytes / 16;
    constexpr u32 to_next_box = box_bytes / 16;
    constexpr u32 to_next_slice = (is_k_major ? Box::line_bytes : Box::bytes) / Box::slices / 16;
    return join_halves(start + (to_next_box << 16), swizzled | to_next_8_lines) +
           slice * to_next_slice;
  }
};

/// Lets the tensor cores read what this thread has stored to shared memory.
FW_INLINE void fence_for_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

FW_INLINE void warpgroup_arrive() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FW_INLINE void warpgroup_commit_batch() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int pending>
FW_INLINE void warpgroup_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

/// Keeps the compiler from moving uses of an accumulator across a wait, which it cannot see change
/// it.
FW_INLINE void warpgroup_fence_operand(float& accumulator) {
  asm volatile("" : "+f"(accumulator)::"memory");
}
template <class Integer>
FW_INLINE void warpgroup_fence_operand(Integer& accumulator) {
  asm volatile("" : "+r"(accumulator)::"memory");
}

/// Gives up registers, or waits for those that other warpgroups give up.
template <int held, int wanted>
FW_INLINE void set_registers() {
  if constexpr (wanted < held) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(wanted));
  } else if constexpr (wanted > held) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(wanted));
  }
}
