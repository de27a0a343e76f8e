#pragma once

#include <functional>

#include "structure.hpp"

namespace fusewise::python {

/// The plan of a Python function.
struct Traced {
  Plan plan;
  Structure results;

  Device device() const { return plan.results().front().device; }
};

/// `prepare`, with the GIL held only while `function` runs. `options.out` holds the leaves of
/// `out`.
Traced trace(const std::function<nb::object(std::span<const Expr>)>& function,
             const std::vector<Argument>& examples, const PrepareOptions& options, nb::handle out);

}  // namespace fusewise::python
