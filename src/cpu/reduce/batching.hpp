#pragma once

#include <bit>

#include "cpu/codegen/read_ahead.hpp"
#include "kernel/loop.hpp"
#include "kernel/regions.hpp"

namespace fusewise::host {

/// How a row program is cut up. Neighbouring rows go through the passes together, as a batch, and a
/// pass takes them a tile at a time.
struct Batching {
  Batching(const kernel::Loop& loop, const kernel::Nest& nest);

  /// How wide a vector of elements may be and still fit in a short row, or a narrow batch.
  int most_lanes() const;

  std::int64_t rows() const { return planes * width; }
  /// What a kernel's vectors run along.
  std::int64_t columns() const { return is_across ? width : length; }

  /// Whether vectors run across the rows.
  bool is_across;
  /// Of a row.
  std::int64_t length;
  /// The axis along which the rows of a batch are neighbours, and how many of them it takes.
  std::size_t batch_axis;
  std::int64_t width = 1;
  /// A batch has a fixed cost. So where rows are short and have few neighbours, it takes this many
  /// planes of them, along `plane_axis`.
  std::int64_t planes = 1;
  /// The rows of a batch, with room for whole vectors of them.
  std::int64_t pitch = 0;
  /// The neighbours that a thread takes at a time: a batch, or enough batches to end a run of the
  /// rows that a store sums. `batch_count` counts these.
  std::int64_t stride = 0;
  std::int64_t batch_count = 0;
  /// The elements of a row in a tile: a power of two, unless the tile holds the whole row.
  std::int64_t tile = 0;
  int threads = 1;
  /// If not 0, the threads share each batch, in parts of this length: a power of two.
  std::int64_t part = 0;
  bool keeps_values = false;
  bool is_large;
  /// For the first pass, and for the others.
  ReadAhead read_ahead;
  ReadAhead later_read_ahead;
};

/// The most lanes in a vector of accumulators.
inline constexpr std::int64_t max_lanes = 16;
/// The most parts of a batch.
inline constexpr std::int64_t max_parts = 256;
/// How many values one call combines into one, if the row has that many.
inline constexpr int wide_radix = 16;
/// A row this long still fills whole vectors after it is combined once.
inline constexpr std::int64_t min_long_row = 256;

/// The innermost axis outside those that one call of a kernel covers, if there is one.
inline std::optional<std::size_t> plane_axis(const kernel::Loop& loop) {
  return loop.rank() > 2 ? std::optional(loop.rank() - 3) : std::nullopt;
}

inline std::int64_t power_at_least(std::int64_t n) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(n)));
}

/// The length of a row once it is padded with identities, when vectors run along it.
std::int64_t padded_along(std::int64_t length);

}  // namespace fusewise::host
