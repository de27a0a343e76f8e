// Dropout, as kernel/online_softmax.hpp defines it, for both passes.
#pragma once

#include "cpu/attend/part_kernels.hpp"
#include "cpu/attend/tile_rows.hpp"

namespace fusewise::host {

/// The part of a compiled function's arguments that says which weights of a strip are dropped.
struct DropoutCall {
  /// A strip is a micro-kernel high, or has the few rows that are streamed.
  static constexpr std::size_t max_rows = 32;

  /// `first_key` is the one from which the function counts its keys.
  void move_to(const PartKernels& kernels, const HeadContext& head, const TileRows& tile,
               Interval strip, std::int64_t first_key);

  std::uint32_t threshold = 0;
  std::array<std::uint32_t, max_rows> query_words = {};
  std::uintptr_t key_words = 0;
};

/// For one row of a strip.
class DropoutPrinter {
 public:
  /// `offset` is that of the `DropoutCall` in the function's arguments.
  DropoutPrinter(LlvmText& text, std::size_t offset, const Typed& row, int lanes);

  /// A vector of bools, for the keys from `key` on.
  Typed keeps(const Typed& key) const;

 private:
  LlvmText& text_;
  int lanes_;
  Typed threshold_, query_word_, key_words_;
};

}  // namespace fusewise::host
