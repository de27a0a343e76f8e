// Hopper's clusters of blocks, and its barriers in shared memory.

FW_INLINE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

/// The address of the same variable in another block of the cluster (distributed shared memory).
FW_INLINE u32 cluster_address(const void* pointer, u32 block) {
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(address)
      : "r"(shared_address(pointer)), "r"(block));
  return address;
}

FW_INLINE u32 rank_in_cluster() { return blockIdx.x % cluster_blocks; }

/// A cluster barrier, split in two. It orders only the initialization of `Barrier`s, which has its
/// own fence.
FW_INLINE void arrive_in_cluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
FW_INLINE void wait_for_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// An mbarrier. A phase ends when all its arrivals and all its expected bytes are in.
struct Barrier {
  u64 state;

  FW_INLINE void initialize(u32 arrivals) {
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(
            shared_address(this)),
        "r"(arrivals)
        : "memory");
  }

  FW_INLINE void arrive_and_expect(u32 bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
        "r"(bytes)
        : "memory");
  }

  FW_INLINE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  /// The condition costs no branch.
  FW_INLINE void arrive_if(bool condition) {
    asm volatile(
        "{ .reg .pred due; setp.ne.b32 due, %1, 0; @due mbarrier.arrive.shared::cta.b64 _, [%0]; "
        "}" ::"r"(shared_address(this)),
        "r"(u32(condition))
        : "memory");
  }

  /// Stores `word` at `place` in another block of the cluster. The same barrier there counts the
  /// bytes.
  template <class Word>
  FW_INLINE void send(u32 block, Word* place, Word word) {
    const u32 to = cluster_address(place, block), counter = cluster_address(this, block);
#define FW_SEND "st.async.shared::cluster.mbarrier::complete_tx::bytes"
    if constexpr (sizeof(Word) == 4) {
      asm volatile(FW_SEND ".b32 [%0], %1, [%2];" ::"r"(to), "r"(word), "r"(counter) : "memory");
    } else {
      asm volatile(FW_SEND ".b64 [%0], %1, [%2];" ::"r"(to), "l"(word), "r"(counter) : "memory");
    }
  }

  /// Only the parity of the phase counts, so phase -1 has ended from the start.
  FW_INLINE void wait_for_phase(u32 phase) {
    asm volatile(
        "{ .reg .pred ended; retry: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;"
        "@!ended bra retry; }" ::"r"(shared_address(this)),
        "r"(phase % 2)
        : "memory");
  }
};

/// An array of barriers in any block of the cluster, by its `cluster_address`.
struct RemoteBarriers {
  u32 address;

  /// The condition costs no branch.
  FW_INLINE void arrive(u32 i, bool condition) const {
    asm volatile(
        "{ .reg .pred due; setp.ne.b32 due, %1, 0;"
        "@due mbarrier.arrive.shared::cluster.b64 _, [%0]; }" ::"r"(address +
                                                                    i * u32(sizeof(Barrier))),
        "r"(u32(condition))
        : "memory");
  }
};
