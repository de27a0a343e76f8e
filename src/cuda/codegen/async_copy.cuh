// Copies from global to shared memory that pass no register, on the chips that have them.

/// Starts copying `bytes`, of which only the first `present` are read. The rest are zeros. The
/// condition costs no branch.
template <int bytes>
FW_INLINE void copy_async(char* to, const char* from, u32 present, bool condition) {
#if __CUDA_ARCH__ >= 800
#define FW_COPY_ASYNC(cache)                                                                    \
  asm volatile(                                                                                 \
      "{ .reg .pred due; setp.ne.b32 due, %4, 0; @due cp.async." cache                          \
      ".shared.global.L2::128B [%0], [%1], %2, %3; }" ::"r"(u32(__cvta_generic_to_shared(to))), \
      "l"(from), "n"(bytes), "r"(present), "r"(u32(condition))                                  \
      : "memory")
  if constexpr (bytes == 16) {
    FW_COPY_ASYNC("cg");
  } else {
    FW_COPY_ASYNC("ca");
  }
#else
  if (!condition) return;
  u32 words[bytes / 4] = {};
  if (present == bytes) load_words<bytes>(words, from);
#pragma unroll
  for (int i = 0; i < bytes / 4; ++i) {
    if (present < bytes && 4 * i < present) load_words<4>(words + i, from + 4 * i);
    if (present == 4 * i + 2) words[i] &= 0xFFFF;
  }
  store_words<bytes>(to, words);
#endif
}

FW_INLINE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int pending>
FW_INLINE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
#endif
}
