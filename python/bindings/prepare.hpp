#pragma once

#include "structure.hpp"

namespace fusewise::python {

/// The plan of a Python function.
struct Traced {
  Plan plan;
  Structure results;
  Device device = detail::device_of(plan);
};

/// What the function is given in place of `example`, which is an array or a number.
nb::object parameter_object(const Expr& parameter, nb::handle example);

std::vector<Argument> load_arguments(const nb::args& objects);

struct Results {
  std::vector<Expr> exprs;
  Structure structure;
};
/// What a traced function has returned, which must be nested as `out` is.
Results read_results(nb::handle results, nb::handle out);

/// That of the first tensor that is on a GPU, or else the CPU.
Device device_of(std::span<const Argument> arguments);

}  // namespace fusewise::python
