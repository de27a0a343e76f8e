#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace fusewise::gpu {

inline constexpr int sector_bytes = 32;

/// What the choice of a tile depends on.
struct TileProblem {
  struct Mode {
    std::int64_t size = 1;
    int lanes = 1;
    /// The operands that are contiguous along it.
    int loads = 0;
    int stores = 0;
    /// Those of them that pass through shared memory, and their bytes at one position.
    int staged = 0;
    int staged_bytes = 0;
  };

  std::array<Mode, 3> modes;
  int operands = 0;
  /// At one position: the bytes that move, and the registers that the loads fill.
  int bytes = 0;
  double loaded_words = 0;
  int cost = 0;
  int max_positions_per_thread = 1;
  /// Of the widest output: its bytes at one position, whether its rows start within sectors, and
  /// the overlap that would keep tiles from cutting those sectors in two, if any.
  int output_bytes = 0;
  bool has_misaligned_rows = false;
  int halo = 0;
};

/// A tile's extent along each mode, and how far neighbours along mode 0 overlap.
struct TileShape {
  std::array<int, 3> sides = {1, 1, 1};
  int halo = 0;
  /// For `__launch_bounds__`. Without it the compiler saves registers by waiting for a few loads at
  /// a time.
  int resident_blocks = 1;

  int volume() const { return sides[0] * sides[1] * sides[2]; }
  int advance(std::size_t mode) const { return sides[mode] - (mode == 0 ? halo : 0); }
  std::int64_t count(std::size_t mode, std::int64_t size) const;
};

/// Absent if no tile holds vectors as wide as the modes' lanes.
std::optional<TileShape> choose_tile_shape(const TileProblem& problem);

}  // namespace fusewise::gpu
