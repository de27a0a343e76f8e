#include "cpu/transpose.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace fusewise::host {
namespace {

/// A square of elements whose side fills a 128-bit register, which every processor has.
template <class T>
struct Square {
  static constexpr std::int64_t side = 16 / sizeof(T);
  using Vector [[gnu::vector_size(16)]] = T;

  template <std::size_t half, std::size_t... lane>
  static Vector zip(Vector a, Vector b, std::index_sequence<lane...> /*lanes*/) {
    return __builtin_shufflevector(a, b, (half * side / 2 + lane / 2 + lane % 2 * side)...);
  }

  /// Zipping the upper rows with the lower ones log2(side) times transposes them.
  static void transpose(const std::byte* from, std::int64_t from_pitch, std::byte* to,
                        std::int64_t to_pitch) {
    Vector rows[side], zipped[side];  // NOLINT(*-avoid-c-arrays): std::array drops the attribute.
#pragma GCC unroll 16
    for (std::int64_t i = 0; i < side; ++i) std::memcpy(&rows[i], from + i * from_pitch, 16);
#pragma GCC unroll 4
    for (std::int64_t round = 1; round < side; round *= 2) {
#pragma GCC unroll 8
      for (std::int64_t i = 0; i < side / 2; ++i) {
        zipped[2 * i] = zip<0>(rows[i], rows[i + side / 2], std::make_index_sequence<side>());
        zipped[2 * i + 1] = zip<1>(rows[i], rows[i + side / 2], std::make_index_sequence<side>());
      }
#pragma GCC unroll 16
      for (std::int64_t i = 0; i < side; ++i) rows[i] = zipped[i];
    }
#pragma GCC unroll 16
    for (std::int64_t i = 0; i < side; ++i) std::memcpy(to + i * to_pitch, &rows[i], 16);
  }
};

template <class T>
void transpose_as(Runs<const std::byte> from, Runs<std::byte> to, std::int64_t count,
                  std::int64_t length) {
  constexpr std::int64_t side = Square<T>::side, bytes = sizeof(T);
  if (count < side || length < side) {
    for (std::int64_t i = 0; i < count; ++i) {
      for (std::int64_t j = 0; j < length; ++j) {
        std::memcpy(to.first + j * to.pitch + i * bytes, from.first + i * from.pitch + j * bytes,
                    bytes);
      }
    }
    return;
  }
  // The runs are too short for the processor to see them coming.
  constexpr std::int64_t runs_ahead = 16, line = 64;
  // The last square in each direction steps back to fit, and moves some elements again.
  for (std::int64_t next_i = 0; next_i < count; next_i += side) {
    const std::int64_t i = std::min(next_i, count - side);
    for (std::int64_t next_j = 0; next_j < length; next_j += side) {
      const std::int64_t j = std::min(next_j, length - side);
      const std::byte* square = from.first + i * from.pitch + j * bytes;
      if (next_j * bytes % line == 0) {
        for (std::int64_t run = 0; run < side; ++run) {
          __builtin_prefetch(square + (runs_ahead + run) * from.pitch);
        }
      }
      Square<T>::transpose(square, from.pitch, to.first + j * to.pitch + i * bytes, to.pitch);
    }
  }
}

}  // namespace

void transpose(int element_bytes, Runs<const std::byte> from, Runs<std::byte> to,
               std::int64_t count, std::int64_t length) {
  switch (element_bytes) {
    case 1:
      return transpose_as<std::uint8_t>(from, to, count, length);
    case 2:
      return transpose_as<std::uint16_t>(from, to, count, length);
    case 4:
      return transpose_as<std::uint32_t>(from, to, count, length);
    default:
      return transpose_as<std::uint64_t>(from, to, count, length);
  }
}

}  // namespace fusewise::host
