#pragma once

#include "api/trace.hpp"
#include "exec/function.hpp"

namespace fusewise {

/// The checks of a plan's traced scalars, which each run makes before it launches anything.
class TracedChecks {
 public:
  explicit TracedChecks(const Trace& trace);

  void run(std::span<const Argument> arguments) const;

 private:
  std::vector<ScalarCheck> checks_;
  /// The scalars that are neither literals nor parameters, and what computes them.
  std::vector<Expr> computed_;
  std::optional<exec::Function> function_;
};

}  // namespace fusewise
