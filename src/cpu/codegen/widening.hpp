#pragma once

#include "ir/program.hpp"

namespace fusewise::host {

/// The same program with its 8- and 16-bit integers held in 32 bits, so that no value changes lanes
/// on its way to or from a float32. Its narrow ports are zero-extended. It may only load and store.
ir::Program widen_integers(const ir::Program& program);

}  // namespace fusewise::host
