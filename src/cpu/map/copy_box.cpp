#include "cpu/map/copy_box.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>
#include <utility>

#include "core/layout.hpp"

namespace fusewise::host {
namespace {

using kernel::Operand;

/// One loop of a copy. The steps count bytes.
struct Axis {
  std::int64_t extent;
  std::int64_t from_step;
  std::int64_t to_step;
};

struct Copy {
  const std::byte* from;
  std::byte* to;
  /// Contiguous in the target.
  Axis along;
  /// Of the others, the one whose neighbours are nearest in the source.
  Axis across;
  /// The rest, outermost first.
  std::span<const Axis> outer;
};

/// Every processor has vectors of this size.
constexpr int vector_bytes = 16;

template <class T, int lanes>
struct VectorOf {
  using Type [[gnu::vector_size(lanes * sizeof(T))]] = T;
};

template <class T, class Vector, int... lane>
Vector reverse(Vector v, std::integer_sequence<int, lane...> /*lanes*/) {
  constexpr int lanes = sizeof...(lane), bits = 8 * sizeof(T);
  if constexpr (bits >= 32 || lanes == 1) {
    return __builtin_shufflevector(v, v, (lanes - 1 - lane)...);
  } else {
    // SSE2 shuffles nothing narrower, so this reverses pairs and then swaps within each.
    using Pair = std::conditional_t<bits == 8, std::uint16_t, std::uint32_t>;
    const auto pairs = reverse<Pair>(std::bit_cast<typename VectorOf<Pair, lanes / 2>::Type>(v),
                                     std::make_integer_sequence<int, lanes / 2>());
    return std::bit_cast<Vector>(pairs << bits | pairs >> bits);
  }
}

// A copy proceeds in micro-tiles, which move through registers.

/// Elements of one row, which in the source are `step` apart: 1, 0 or -1.
template <class T, int lanes, int step>
struct Strip {
  static constexpr int width = lanes;
  static constexpr bool transposes = false;
  using Vector = typename VectorOf<T, lanes>::Type;

  static void move(const std::byte* from, std::int64_t /*from_pitch*/, std::byte* to,
                   std::int64_t /*to_pitch*/) {
    Vector v{};
    if constexpr (step == 0) {
      T element;
      std::memcpy(&element, from, sizeof element);
      v += element;
    } else if constexpr (step == 1) {
      std::memcpy(&v, from, sizeof v);
    } else {
      std::memcpy(&v, from - (lanes - 1) * sizeof(T), sizeof v);
      v = reverse<T>(v, std::make_integer_sequence<int, lanes>());
    }
    std::memcpy(to, &v, sizeof v);
  }
};

/// A square whose columns are contiguous in the source.
template <class T, int side>
struct Square {
  static constexpr int width = side;
  static constexpr bool transposes = true;
  using Vector = typename VectorOf<T, side>::Type;

  template <int half, int... lane>
  static Vector zip(Vector a, Vector b, std::integer_sequence<int, lane...> /*lanes*/) {
    return __builtin_shufflevector(a, b, (half * side / 2 + lane / 2 + lane % 2 * side)...);
  }

  /// Zipping the upper rows with the lower ones log2(side) times transposes them.
  static void move(const std::byte* from, std::int64_t from_pitch, std::byte* to,
                   std::int64_t to_pitch) {
    constexpr auto lanes = std::make_integer_sequence<int, side>();
    Vector rows[side], zipped[side];  // NOLINT(*-avoid-c-arrays): std::array drops the attribute.
#pragma GCC unroll 16
    for (int i = 0; i < side; ++i) std::memcpy(&rows[i], from + i * from_pitch, sizeof(Vector));
#pragma GCC unroll 4
    for (int round = 1; round < side; round *= 2) {
#pragma GCC unroll 8
      for (int i = 0; i < side / 2; ++i) {
        zipped[2 * i] = zip<0>(rows[i], rows[i + side / 2], lanes);
        zipped[2 * i + 1] = zip<1>(rows[i], rows[i + side / 2], lanes);
      }
#pragma GCC unroll 16
      for (int i = 0; i < side; ++i) rows[i] = zipped[i];
    }
#pragma GCC unroll 16
    for (int i = 0; i < side; ++i) std::memcpy(to + i * to_pitch, &rows[i], sizeof(Vector));
  }
};

/// Visits the offsets of micro-tiles of `width` along an axis. The last steps back to fit.
template <std::int64_t width>
void for_each_micro_tile(Axis axis, const auto& visit) {
  const std::int64_t last = axis.extent - width;
  for (std::int64_t i = 0; i < last; i += width) visit(i * axis.from_step, i * axis.to_step);
  visit(last * axis.from_step, last * axis.to_step);
}

template <class MicroTile>
[[gnu::flatten]] void copy_plane(const std::byte* from, std::byte* to, Axis along, Axis across) {
  // The inner loop follows the source.
  const Axis outer = MicroTile::transposes ? along : across,
             inner = MicroTile::transposes ? across : along;
  constexpr int outer_width = MicroTile::transposes ? MicroTile::width : 1;
  for_each_micro_tile<outer_width>(outer, [&](std::int64_t from_outer, std::int64_t to_outer) {
    for_each_micro_tile<MicroTile::width>(
        inner, [&](std::int64_t from_inner, std::int64_t to_inner) {
          MicroTile::move(from + from_outer + from_inner, along.from_step, to + to_outer + to_inner,
                          across.to_step);
        });
  });
}

using PlaneCopier = void (*)(const std::byte* from, std::byte* to, Axis along, Axis across);

/// The widest micro-tiles that fit.
template <class T, int lanes = vector_bytes / sizeof(T)>
PlaneCopier choose_copier(Axis along, Axis across) {
  constexpr std::int64_t bytes = sizeof(T);
  if constexpr (lanes == 1) {
    return copy_plane<Strip<T, 1, 1>>;
  } else {
    if (along.extent >= lanes) {
      if (along.from_step == bytes) return copy_plane<Strip<T, lanes, 1>>;
      if (along.from_step == 0) return copy_plane<Strip<T, lanes, 0>>;
      if (along.from_step == -bytes) return copy_plane<Strip<T, lanes, -1>>;
      if (across.from_step == bytes && across.extent >= lanes) return copy_plane<Square<T, lanes>>;
    }
    return choose_copier<T, lanes / 2>(along, across);
  }
}

PlaneCopier choose_copier(const Copy& copy) {
  switch (copy.along.to_step) {
    case 1:
      return choose_copier<std::uint8_t>(copy.along, copy.across);
    case 2:
      return choose_copier<std::uint16_t>(copy.along, copy.across);
    case 4:
      return choose_copier<std::uint32_t>(copy.along, copy.across);
    default:
      return choose_copier<std::uint64_t>(copy.along, copy.across);
  }
}

void copy_planes(PlaneCopier copier, const Copy& copy, std::size_t depth, const std::byte* from,
                 std::byte* to) {
  if (depth == copy.outer.size()) return copier(from, to, copy.along, copy.across);
  const Axis axis = copy.outer[depth];
  for (std::int64_t i = 0; i < axis.extent; ++i) {
    copy_planes(copier, copy, depth + 1, from + i * axis.from_step, to + i * axis.to_step);
  }
}

}  // namespace

void copy_box(const Operand& source, std::uintptr_t from, const Operand& target, std::uintptr_t to,
              const Shape& box) {
  const std::int64_t bytes = source.bits / 8;
  // Innermost first, merged where both sides allow.
  std::array<Axis, max_rank + 2> axes;
  axes[0] = {source.fields, bytes, bytes};
  auto* end = axes.begin() + 1;
  for (std::size_t i = box.size(); i-- > 0;) {
    const Axis axis{box[i], source.strides[i] * bytes, target.strides[i] * bytes};
    if (axis.extent == 1 || axis.to_step == 0) continue;
    Axis& last = end[-1];
    const bool follows = axis.to_step == last.extent * last.to_step;
    if (follows && last.extent == 1) {
      last = axis;
    } else if (follows && axis.from_step == last.extent * last.from_step) {
      last.extent *= axis.extent;
    } else {
      *end++ = axis;
    }
  }
  if (end == axes.begin() + 1) *end++ = {1, 0, 0};

  // The other axes run forwards through the source, in its order.
  const std::span<Axis> others(axes.begin() + 1, end);
  for (Axis& axis : others) {
    if (axis.from_step >= 0) continue;
    from += (axis.extent - 1) * axis.from_step;
    to += (axis.extent - 1) * axis.to_step;
    axis = {axis.extent, -axis.from_step, -axis.to_step};
  }
  std::ranges::sort(others, std::greater(),
                    [](Axis axis) { return axis.from_step == 0 ? max_size : axis.from_step; });

  const Copy copy{reinterpret_cast<const std::byte*>(from), reinterpret_cast<std::byte*>(to),
                  axes[0], others.back(), others.first(others.size() - 1)};
  copy_planes(choose_copier(copy), copy, 0, copy.from, copy.to);
}

}  // namespace fusewise::host
