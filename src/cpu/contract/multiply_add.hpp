#pragma once

#include "cpu/contract/micro_kernel.hpp"

namespace fusewise::host {

/// Adds the products of a word of the left matrix, in every lane, and the words of a right one to a
/// row of a tile. Only this file knows the instruction sets' dot products.
Typed print_multiply_add(LlvmText& text, const MicroKernel& micro, const Typed& left,
                         const Typed& right, const Typed& sums);

/// The same for the two chains of AMX's order. They change places after each position along K.
void print_multiply_add(LlvmText& text, const MicroKernel& micro, const Typed& left,
                        const Typed& right, Typed& due, Typed& other);

/// The same sums, held in registers at this point. LLVM would otherwise reorder a tile's loads and
/// additions until it spills.
Typed pin_in_registers(LlvmText& text, const MicroKernel& micro, const Typed& sums);

}  // namespace fusewise::host
