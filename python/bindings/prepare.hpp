#pragma once

#include <functional>

#include "casters.hpp"

namespace fusewise::python {

/// The plan of a Python function.
struct Traced {
  Plan plan;
  /// Whether the function returned one expression rather than a tuple.
  bool is_single = false;

  Device device() const { return plan.results().front().device; }
};

/// `prepare`, with the GIL held only while `function` runs.
Traced trace(const std::function<nb::object(std::span<const Expr>)>& function,
             const std::vector<Argument>& examples, const PrepareOptions& options);

}  // namespace fusewise::python
