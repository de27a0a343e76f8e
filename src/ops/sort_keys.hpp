#pragma once

// A sort sees unsigned keys. An element's key is a permutation of its bits, so the sorted keys give
// back the elements exactly. Elements that are equal but differ in bits have neighbouring keys.

#include <optional>

#include "ops/element.hpp"

namespace fusewise::ops {

/// A range of keys that count as equal.
struct Ties {
  std::uint64_t first = 0;
  std::uint64_t count = 0;
};

/// The order of a real dtype of 8 bits or more.
struct Order {
  DType dtype;
  bool is_descending = false;

  /// For the definitions below.
  std::uint32_t options() const {
    return static_cast<std::uint32_t>(dtype) << 1 | (is_descending ? 1 : 0);
  }
  /// The zeros and the NaNs, or nothing.
  std::optional<std::array<Ties, 2>> ties() const;
};

/// From an element's bits to its key, and back. Both are unsigned, and as wide as the element.
extern const Definition to_sort_key_definition;
extern const Definition from_sort_key_definition;

}  // namespace fusewise::ops
