#pragma once

namespace fusewise::gpu {

inline constexpr int warp_threads = 32;
/// Of a block, unless its skeleton chooses otherwise.
inline constexpr int block_threads = 256;

inline constexpr int volta = 70, turing = 75, ampere = 80, ada = 89, hopper = 90, blackwell = 100;

/// What planning needs to know of a GPU.
struct Chip {
  static constexpr int portable_cluster_blocks = 8;

  /// 90 for compute capability 9.0.
  int architecture;
  int multiprocessors;
  /// The most that a block can have.
  int shared_bytes;

  /// The chips for data centres have, and the others take 64 times as long as for float32.
  bool has_fast_doubles() const { return architecture % 10 == 0 && architecture <= blackwell; }

  /// The most in a cluster. A whole H100 takes twice as many as CUDA promises of any chip.
  int cluster_blocks() const {
    if (architecture < hopper) return 1;
    return architecture == hopper && multiprocessors >= 114 ? 2 * portable_cluster_blocks
                                                            : portable_cluster_blocks;
  }
};

inline constexpr Chip t4{turing, 40, 64 << 10};
inline constexpr Chip l40{ada, 142, 99 << 10};
// The SXM modules of these.
inline constexpr Chip a100{ampere, 108, 163 << 10};
inline constexpr Chip h100{hopper, 132, 227 << 10};
inline constexpr Chip b200{blackwell, 148, 227 << 10};

}  // namespace fusewise::gpu
