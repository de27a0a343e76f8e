#pragma once

#include <fusewise/operations.hpp>

#include "ops/signature.hpp"

namespace fusewise::ops {

/// The positions of the rows.
enum class Code : std::uint8_t {
#define FUSEWISE_UNARY(name, ...) name,
#define FUSEWISE_BINARY FUSEWISE_UNARY
#define FUSEWISE_TERNARY FUSEWISE_UNARY
#define FUSEWISE_PARAMETRIC FUSEWISE_UNARY
#include <fusewise/operations.def>
};

struct Row {
  Operation operation;
  Typing typing = Typing::common;
  /// A set from `ops::dtypes`.
  unsigned kinds = 0;
  Definition definition;

  /// Whether operands that promote to `dtype` are allowed.
  bool takes(DType dtype) const;
};

const Row& row(Code code);

}  // namespace fusewise::ops
