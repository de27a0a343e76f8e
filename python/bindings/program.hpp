#pragma once

#include <fusewise/detail/program.hpp>

#include "structure.hpp"

namespace fusewise::python {

/// The closure of a Python function.
struct ClosureObject {
  detail::Closure closure;
  Structure results;
};

}  // namespace fusewise::python
