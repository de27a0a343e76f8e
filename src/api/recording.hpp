#pragma once

#include <fusewise/detail/program.hpp>

#include "api/trace.hpp"

namespace fusewise {

struct detail::Recording::Data {
  std::vector<Argument> examples;
  std::vector<Expr> parameters;
  /// Those whose gradients another library will ask for.
  std::vector<Expr> tracked;
  Trace trace;
};

}  // namespace fusewise
