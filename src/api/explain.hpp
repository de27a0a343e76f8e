#pragma once

#include "kernel/backend.hpp"

namespace fusewise {

/// `explain`, as `backend` would plan for `target`. That may be for a chip that is not there.
Explanation explain_for(const kernel::Backend& backend, Device target, const OneOrMore<Expr>& exprs,
                        const EvalOptions& options = {});

}  // namespace fusewise
