#pragma once

#include "cpu/contract/call.hpp"
#include "cpu/contract/quantised_weights.hpp"
#include "cpu/contract/reading.hpp"

namespace fusewise::host {

/// A factor, and all that printing its prologue needs.
struct FactorCode {
  const Reading& reading;
  std::span<const kernel::Operand> operands;
  ir::Program prologue;
  /// Of the bits that it stores.
  DType dtype;
  std::size_t scalar_words;
  std::optional<Shortcut> shortcut = {};
  /// Whether its prologue is only a load.
  bool is_plain = false;
};

/// What becomes of a factor's elements. Positions count from the call's first.
struct Consumer {
  int lanes;
  /// `take` gets so many steps at a time.
  int group;
  /// K is padded with zeros to a multiple of it, which divides `lanes` if they run along K.
  int k_multiple;

  /// Gets the elements' bits, as integers of at least 32 bits.
  std::function<void(const Typed& lane, const Typed& step, std::span<const Typed>, Carried&)> take =
      {};
  /// If present, it may get four steps of int8 instead, as the bytes of an i32.
  std::function<void(const Typed& step, const Typed& quads, Carried&)> take_quads = {};
  /// Before and after all the steps of a vector.
  std::function<Carried(const Typed& lane)> start = [](const Typed&) { return Carried{}; };
  std::function<void(const Typed& lane, const Carried&)> finish = [](const auto&...) {};
  /// After every few steps, with the next one. That includes each multiple of `k_multiple`.
  std::function<void(const Typed& lane, const Typed& step, Carried&)> reach = [](const auto&...) {};
  /// Whether the calls go along the lines in memory from end to end, rather than through blocks.
  /// If not, they say how far ahead to prefetch.
  bool reads_whole_lines = false;
};

/// Prints the loops of a `CallFunction` that reads the call's part of a factor, starting in its
/// entry block. Lanes past the last line hold any values.
void print_reading(LlvmText& text, const FactorCode& factor, const Consumer& consumer);

}  // namespace fusewise::host
