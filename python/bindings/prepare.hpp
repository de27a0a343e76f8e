#pragma once

#include <functional>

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

/// `prepare`, with the GIL held only while `function` runs. `options.out` holds the leaves of
/// `out`.
Traced trace(const std::function<nb::object(std::span<const Expr>)>& function,
             const std::vector<Argument>& examples, const PrepareOptions& options, nb::handle out,
             Device device, std::optional<Stream> stream = {});

/// That of the first tensor that is on a GPU, or else the CPU.
Device device_of(std::span<const Argument> arguments);

}  // namespace fusewise::python
