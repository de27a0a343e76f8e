#pragma once

#include "kernel/loop.hpp"

namespace fusewise::host {

/// Copies a box of positions between two operands whose fields are whole bytes, from the addresses
/// given. The target is contiguous along its last axis, and its strides of 0 skip an axis.
void copy_box(const kernel::Operand& source, std::uintptr_t from, const kernel::Operand& target,
              std::uintptr_t to, const Shape& box);

}  // namespace fusewise::host
