#pragma once

// Operations that give their first operand, and report a `Fault` where it is bad. The planner adds
// a third operand: the address to report to.

#include "ops/element.hpp"

namespace fusewise::ops {

/// Takes an int64 index, and the positive extent that it must be in range for.
extern const Definition check_index_definition;
/// With this option, no index counts from the end.
inline constexpr std::uint32_t from_start_only = 1;
/// Takes an int64 length, and the most that it may be.
extern const Definition check_length_definition;
/// Takes a distribution's parameter, and whether it is in range.
extern const Definition check_parameter_definition;

inline bool is_check(const Definition* definition) {
  return definition == &check_index_definition || definition == &check_length_definition ||
         definition == &check_parameter_definition;
}

}  // namespace fusewise::ops
