#pragma once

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

/// Visits the positions of every range of `a` and range of `b` that intersect, without trying all
/// pairs.
void for_each_intersection(std::span<const BitRange> a, std::span<const BitRange> b,
                           const std::function<void(std::size_t, std::size_t)>& visit);

/// The memory that a strided tensor's elements occupy.
struct Footprint {
  BitAddress first_element;
  int element_bits;
  Shape shape;
  const Strides& strides;

  /// From its lowest bit to its highest; empty if it has no elements.
  BitRange range() const;
};

/// The question is NP-hard, so the search has a work limit.
enum class Overlap : std::uint8_t { no, yes, undecided };

Overlap overlap(const Footprint& a, const Footprint& b);

/// Whether two indices reach the same element.
Overlap self_overlap(const Footprint& footprint);

}  // namespace fusewise
