// Replays `kernel::TensorCoreStep` in vector code.
#pragma once

#include "cpu/contract/micro_kernel.hpp"
#include "ir/value.hpp"

namespace fusewise::host {

/// What the plane of exponents holds for a float32 that is a value of `dtype`.
ir::Value operand_exponent(ir::Value x, DType dtype);

/// Adds one step of products to each row of a tile. `left` is the packed tile's first row, `k` the
/// step's position in it, and `right` points to the step in a panel.
void print_tensor_core_step(LlvmText& text, const MicroKernel& micro, const Typed& left,
                            const Typed& k, const Typed& right, std::span<Typed> sums);

}  // namespace fusewise::host
