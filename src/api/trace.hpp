#pragma once

#include <fusewise/detail/program.hpp>

#include "api/checks.hpp"
#include "api/elements.hpp"
#include "api/eval.hpp"

namespace fusewise {

/// What `prepare` learns of a function while it calls it, beside its results.
class Trace : public TraceScope {
 public:
  static Trace* current() { return static_cast<Trace*>(TraceScope::current()); }

  /// Assigns to a tensor that is no argument, at once and with the examples for the parameters.
  void write_now(const Tensor& target, const Expr& value);
  /// The same into a new tensor.
  Tensor evaluate_now(const Expr& value, Device device);
  /// `value` as it is now, whatever is later written to the tensors that it reads.
  Expr read_now(const Expr& value, Device device);

  std::span<const Argument> examples;
  /// For each tensor parameter that the function may assign to; otherwise null.
  std::vector<std::shared_ptr<Elements>> arguments;
  /// Whether another library will ask for a gradient through a value. Empty if it asks for none.
  std::function<bool(const Expr&)> requires_grad;
  detail::Aliasing aliasing;
  std::vector<ScalarCheck> checks;
  /// Counts the reads and writes of arguments, to tell which came first.
  std::int64_t clock = 0;
  bool allows_side_effects = false;
  bool has_untracked_import = false;
};

}  // namespace fusewise
