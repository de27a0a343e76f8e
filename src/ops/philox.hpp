#pragma once

#include <array>

#include "ops/element.hpp"

namespace fusewise::ops {

/// Four random uint32.
using RandomBlock = std::array<Value, 4>;

/// Philox4x32-10 of Salmon, Moraes, Dror and Shaw, with the counter (`block`, `sequence`) and the
/// key `seed`. All three are uint64, and their low halves come first.
RandomBlock philox(Value block, Value sequence, Value seed);

}  // namespace fusewise::ops
