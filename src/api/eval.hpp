#pragma once

#include <fusewise/prepare.hpp>

namespace fusewise {

/// The values of a trace's parameters.
struct Bindings {
  std::span<const Argument> arguments = {};
  std::uint64_t trace = 0;
  /// Leaves the check of remembered inputs to whatever reads the result.
  bool trusts_origins = false;
};

/// `eval`, for expressions that may have parameters. Returns the new tensors, if `options.out` gave
/// none.
std::vector<Tensor> evaluate(std::span<const Expr> exprs, const EvalOptions& options,
                             Bindings bindings = {});

/// Gives a copy of `target` to the expressions that read it, but for the private parts of `exempt`.
void preserve_readers(const Tensor& target, std::span<const Expr> exempt, Stream stream);

/// Writes `value` to `target`, once the older expressions that read it have a copy. `value` is not
/// among those, unless something else refers to a part of it.
void update_in_place(const Tensor& target, const Expr& value, std::optional<Stream> stream = {},
                     Bindings bindings = {});

}  // namespace fusewise
