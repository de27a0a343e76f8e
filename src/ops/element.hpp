#pragma once

#include <array>
#include <span>
#include <string_view>

#include "ir/value.hpp"

namespace fusewise::ops {

using ir::constant;
using ir::Value;

struct Complex {
  Value real;
  Value imag;
};

/// One traced element of a tensor or expression.
struct Element {
  DType dtype = float32;
  /// In the compute type of `dtype`, so a float16 may hold more than 16 bits can. The real part of
  /// a complex number.
  Value value = {};
  Value imag = {};
  /// What storing it as `dtype` must write, if that is already known: an input's own bits, or the
  /// bits that a cast rounded to. Unsigned, and one for each part.
  Value bits = {};
  Value imag_bits = {};
};

/// What a node of the graph fixes about an operation, apart from its operands.
struct Attributes {
  DType result = float32;
  /// The definition's own choices, such as a rounding. They are part of the kernel's cache key.
  std::uint32_t options = 0;
};

/// How to trace one kind of node.
struct Definition {
  std::string_view name;
  /// About how many primitives it records: enough to weigh recomputing against storing.
  int cost = 1;
  Element (*trace)(std::span<const Element> operands, Attributes attributes) = nullptr;
};

inline constexpr std::size_t max_operands = 6;

/// One use of a definition.
struct Application {
  const Definition* definition = nullptr;
  std::uint32_t options = 0;
  /// What each operand is converted to first.
  std::array<DType, max_operands> operand_dtypes = {};
};

}  // namespace fusewise::ops
