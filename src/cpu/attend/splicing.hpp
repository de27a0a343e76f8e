#pragma once

// Programs that are derived from a part's.

#include "ir/program.hpp"

namespace fusewise::host {

ir::Id append(ir::Program& program, const ir::Instruction& instruction);

/// The same stores, sooner, for a program of queries, keys or values that dequantises them.
ir::Program with_short_dequantising(ir::Program program, DType dtype);

/// It reports nothing where a port of bytes is 0.
ir::Program with_reports_masked(ir::Program program, std::size_t port);

}  // namespace fusewise::host
