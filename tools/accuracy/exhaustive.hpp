#pragma once

// Sweeps over every float32, or over every `stride`th.

#include <functional>

#include "reference/accuracy.hpp"

namespace accuracy {

namespace fw = fusewise;

using Function = std::function<fw::Expr(const fw::Expr&)>;

/// The operation of one operand; a parameter takes its default.
Function as_function(const fw::Operation& operation);

/// Against the double precision of the device's own math library.
reference::Worst worst_of_all(const fw::Operation& operation, fw::Device device,
                              fw::Precision precision, std::uint32_t stride);

/// A hash of the bits of every result.
std::uint64_t digest_of_all(const Function& function, fw::Device device, std::uint32_t stride);

}  // namespace accuracy
