#include "bindings.hpp"
#include "structure.hpp"

namespace fusewise::python {
namespace {

/// As it stands. A review could put a value in place of the formula that is to be differentiated.
Expr formula_of(const char* operation, nb::handle object) {
  if (const ExprObject* own = instance<ExprObject>(object)) return own->variable.value();
  throw TypeError(std::string(operation) + ": takes fusewise's tensors and expressions, not " +
                  nb::inst_name(object).c_str() +
                  ". Convert an input with asarray, and build the formula from that.");
}

std::vector<Expr> formulas_of(const char* operation, nb::handle objects) {
  std::vector<Expr> formulas;
  for_each_leaf(objects, [&](nb::handle leaf) { formulas.push_back(formula_of(operation, leaf)); });
  return formulas;
}

/// Calls `differentiate` on the leaves of `inputs`, and nests the gradients alike.
nb::object by_inputs(const char* operation, nb::handle inputs, const auto& differentiate) {
  std::vector<nb::object> gradients;
  for (const Expr& gradient : differentiate(formulas_of(operation, inputs)))
    gradients.push_back(nb::cast(gradient));
  return Structure(inputs).fill(gradients);
}

}  // namespace

void bind_gradients(nb::module_& module) {
  module.def(
      "grad",
      [](nb::handle loss, nb::handle inputs) {
        return by_inputs("grad", inputs, [&](const std::vector<Expr>& leaves) {
          return grad(formula_of("grad", loss), leaves);
        });
      },
      "loss"_a, "inputs"_a, nb::sig("def grad(loss: Expr, inputs: typing.Any) -> typing.Any"),
      "The gradients of a real, 0-d `loss`, as expressions.\n\n"
      "`inputs` is a tensor or an expression that `loss` was built from, or a list, tuple or dict "
      "of them. The gradients are nested alike, and each has its input's shape and dtype.");
  module.def(
      "vjp",
      [](nb::handle outputs, nb::handle inputs, nb::handle cotangents) {
        Structure(outputs).check("vjp", cotangents, "cotangents");
        return by_inputs("vjp", inputs, [&](const std::vector<Expr>& leaves) {
          return vjp(formulas_of("vjp", outputs), leaves, load_leaves<Expr>(cotangents));
        });
      },
      "outputs"_a, "inputs"_a, "cotangents"_a,
      nb::sig("def vjp(outputs: typing.Any, inputs: typing.Any, cotangents: typing.Any) -> "
              "typing.Any"),
      "The gradients of a loss whose gradients by `outputs` are `cotangents`.\n\n"
      "`outputs` is an expression, or a list, tuple or dict of them. `cotangents` is nested alike, "
      "and "
      "each broadcasts to its output. `inputs` is as for `grad`.");
  module.def(
      "_note_sources",
      [](const Tensor& value, const std::vector<Expr>& formulas) {
        detail::note_sources(value, formulas);
      },
      "value"_a, "formulas"_a);
  module.def("stop_gradient", &stop_gradient, "x"_a,
             "The value of `x`, as a constant to `grad`, `vjp` and torch's autograd.");
}

}  // namespace fusewise::python
