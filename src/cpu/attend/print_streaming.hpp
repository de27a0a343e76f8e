// With few rows, packing would cost more than multiplying. These functions multiply keys and values
// as they arrive, with the same chains of FMAs as the micro-kernels.
#pragma once

#include "cpu/attend/blocking.hpp"

namespace fusewise::host {

struct StreamingCall {
  /// Both tables are read up to a multiple of this, and `ahead` for as many entries again.
  static constexpr int table_unit = 32;

  /// The address of each key's row. Rows of keys, but not of values, are read past the last.
  const std::uintptr_t* rows = nullptr;
  /// For each key, a row to prefetch. A processor does not foresee rows that are read side by side.
  const std::uintptr_t* ahead = nullptr;
  std::int64_t keys = 0;
  /// The packed queries or weights, and the scores that they give or the sums that they add to.
  std::uintptr_t left = 0;
  std::uintptr_t results = 0;
};

/// `part` is the keys or the values. Of each row ahead, it prefetches `ahead_bytes`.
void print_streaming(LlvmText& text, std::size_t number, const kernel::Attention& attention,
                     const AttentionBlocking& blocking, kernel::Part part, int ahead_bytes);

}  // namespace fusewise::host
