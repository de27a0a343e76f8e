#pragma once

#include <vector>

#include "ir/program.hpp"

namespace fusewise::ir {

/// On a GPU a division ends in a branch, and instructions share the load of a `stored_constant`
/// only between two branches. So this moves a division up to the one before it where little
/// else must move too, and `f(a / b) + f(c / d)` loads the coefficients of `f` once.
void gather_divisions(const Program& program, std::vector<Id>& order);

}  // namespace fusewise::ir
