#pragma once

#include "kernel/attention.hpp"
#include "kernel/formula.hpp"
#include "kernel/ports.hpp"

namespace fusewise::kernel {

/// The programs that `Attention` lists. That of a part which it lacks is empty.
std::vector<ir::Program> lower_attention(const Formula& formula, const Attention& attention,
                                         const PortMap& ports, ir::Natives natives);

/// The terms of each part, and then those of the epilogue.
std::string describe_attention(const Formula& formula, const Attention& attention);

}  // namespace fusewise::kernel
