#pragma once

#include <array>
#include <functional>
#include <span>

#include "core/layout.hpp"

namespace fusewise {

/// An address that counts bits, so that one kind of arithmetic serves 4-bit elements too.
using BitAddress = std::int64_t;

inline BitAddress bit_address(const void* pointer) {
  return reinterpret_cast<std::intptr_t>(pointer) * 8;
}

struct BitRange {
  BitAddress begin = 0;
  BitAddress end = 0;

  BitRange moved_by(std::int64_t bits) const { return {begin + bits, end + bits}; }
  bool intersects(BitRange other) const { return begin < other.end && other.begin < end; }
};

/// A range, and the gaps that its elements leave in it. The columns of a matrix all span about the
/// same range, and only those gaps tell them apart.
struct Hull : BitRange {
  /// The elements lie in the first `width` bits of every `period`.
  struct Stripes {
    std::int64_t period = 0;
    std::int64_t width = 0;
  };
  /// Those of the longest stride, and within them those of the next two.
  std::array<Stripes, 3> stripes = {};

  Hull moved_by(std::int64_t bits) const { return {BitRange::moved_by(bits), stripes}; }
};

/// Visits the positions of pairs from `a` and `b`, among them all that share a bit. The time is
/// near linear unless the hulls cross each other.
void for_each_intersection(std::span<const Hull> a, std::span<const Hull> b,
                           const std::function<void(std::size_t, std::size_t)>& visit);

/// The memory that a strided tensor's elements occupy.
struct Footprint {
  BitAddress first_element;
  int element_bits;
  Shape shape;
  const Strides& strides;

  /// From its lowest bit to its highest; empty if it has no elements.
  BitRange range() const;
  Hull hull() const;
};

/// The question is NP-hard, so the search has a work limit.
enum class Overlap : std::uint8_t { no, yes, undecided };

Overlap overlap(const Footprint& a, const Footprint& b);

/// Whether two indices reach the same element.
Overlap self_overlap(const Footprint& footprint);

}  // namespace fusewise
