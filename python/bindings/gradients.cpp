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

/// With each dict as the list of its values.
nb::object without_dicts(nb::handle value) {
  const bool is_dict = nb::isinstance<nb::dict>(value);
  if (!is_dict && !is_list_or_tuple(value)) return nb::borrow(value);
  nb::list items;
  for_each_item(nb::list(is_dict ? value.attr("values")() : nb::borrow(value)),
                [&](nb::handle item) { items.append(without_dicts(item)); });
  return items;
}

/// Nests the first of `leaves` as `model` is, and drops them.
nb::object nested_like(nb::handle model, std::span<const Expr>& leaves) {
  if (nb::isinstance<nb::dict>(model)) {
    nb::dict items;
    for (const auto [name, item] : nb::borrow<nb::dict>(model))
      items[name] = nested_like(item, leaves);
    return items;
  }
  if (!is_list_or_tuple(model)) return nb::cast(std::exchange(leaves, leaves.subspan(1)).front());
  nb::list items;
  for (const nb::handle item : model) items.append(nested_like(item, leaves));
  return nb::hasattr(model, "_make") ? model.attr("_make")(items) : model.type()(items);
}

/// Calls `differentiate` on the leaves of `inputs`, and nests the gradients alike.
nb::object by_inputs(const char* operation, nb::handle inputs, const auto& differentiate) {
  const std::vector<Expr> gradients = differentiate(formulas_of(operation, without_dicts(inputs)));
  std::span rest(gradients);
  return nested_like(inputs, rest);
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
      "`outputs` is an expression, or a list or tuple of them. `cotangents` is nested alike, and "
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
