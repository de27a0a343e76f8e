// The catalogue's functions, and the operators that stand for them.

#include <sstream>

#include "execute.hpp"

namespace fusewise::python {
namespace {

const Operation* row(std::string_view name) {
  const auto found = std::ranges::find(operations(), name, &Operation::name);
  return found == operations().end() ? nullptr : &*found;
}

template <class... Operands>
Expr call(const Operation* operation, Operands&&... operands) {
  const std::array<Expr, sizeof...(Operands)> list{std::forward<Operands>(operands)...};
  return fusewise::apply(*operation, list);
}

std::string docstring(const Operation& operation) {
  std::ostringstream text;
  text << "Element by element: " << operation.formula << ".\n\n";
  if (operation.ulps == 0) {
    text << "Exact or correctly rounded.";
  } else {
    text << "Within " << operation.ulps << " ulp in float32 and float64.";
  }
  const char* separator = " Takes ";
  for (const DType dtype : all_dtypes()) {
    if (supports(operation.name, dtype)) text << std::exchange(separator, ", ") << dtype;
  }
  return text.str() + ".";
}

void bind_function(nb::module_& module, const Operation* operation) {
  const std::string name(operation->name);
  const std::string doc = docstring(*operation);
  const auto& names = operation->operand_names;
  const std::array<std::string, 3> operands{std::string(names[0]), std::string(names[1]),
                                            std::string(names[2])};
  const auto argument = [&](std::size_t i) { return nb::arg(operands[i].c_str()); };
  const auto define = [&](auto function, const auto&... arguments) {
    module.def(name.c_str(), function, arguments..., doc.c_str());
  };
  const auto unary = [operation](Expr x) { return call(operation, std::move(x)); };
  const auto binary = [operation](Expr a, Expr b) {
    return call(operation, std::move(a), std::move(b));
  };
  const auto ternary = [operation](Expr a, Expr b, Expr c) {
    return call(operation, std::move(a), std::move(b), std::move(c));
  };
  if (operation->default_parameter) {
    define(binary, argument(0), argument(1) = *operation->default_parameter);
  } else if (operation->arity == 1) {
    define(unary, argument(0));
  } else if (operation->arity == 2) {
    define(binary, argument(0), argument(1));
  } else {
    define(ternary, argument(0), argument(1), argument(2));
  }
}

Expr clip_between(const Expr& x, const std::optional<Expr>& min, const std::optional<Expr>& max) {
  if (min && max) return clip(x, *min, *max);
  if (min) return maximum(x, *min);
  return max ? minimum(x, *max) : x;
}

bool is_tanh_form(const std::string& approximate) {
  if (approximate == "none" || approximate == "tanh") return approximate == "tanh";
  throw ValueError("gelu: approximate is '" + approximate + "', and must be 'none' or 'tanh'.");
}

/// The few functions that take more than their row's operands. Their rows add no other binding.
void bind_functions_with_options(nb::module_& module) {
  module.def("relu", nb::overload_cast<const Expr&, NanPolicy>(&relu), "x"_a, nb::kw_only(),
             "nan_policy"_a = NanPolicy::propagate, docstring(*row("relu")).c_str());
  module.def("clip", &clip_between, "x"_a, "min"_a = nb::none(), "max"_a = nb::none(),
             docstring(*row("clip")).c_str());
  const std::string tanh_form = "\n\nWith approximate='tanh' it is `gelu_tanh";
  module.def(
      "gelu",
      [](const Expr& x, const std::string& form) {
        return is_tanh_form(form) ? gelu_tanh(x) : gelu(x);
      },
      "x"_a, "approximate"_a = "none", (docstring(*row("gelu")) + tanh_form + "`.").c_str());
  module.def(
      "gelu_grad",
      [](const Expr& x, const Expr& dy, const std::string& form) {
        return is_tanh_form(form) ? gelu_tanh_grad(x, dy) : gelu_grad(x, dy);
      },
      "x"_a, "dy"_a, "approximate"_a = "none",
      (docstring(*row("gelu_grad")) + tanh_form + "_grad`.").c_str());
}

struct OperatorRow {
  std::string method;
  std::string_view operation;
};

/// Python would fall back to comparing identities, and answer False.
nb::object refuse_other_sequences(const ExprObject& /*self*/, nb::handle other) {
  const bool is_text = PyUnicode_Check(other.ptr()) || PyBytes_Check(other.ptr());
  const bool has_elements = PySequence_Check(other.ptr()) || nb::hasattr(other.type(), "__array__");
  if (!nb::hasattr(other.type(), "__float__") && (is_text || !has_elements))
    return nb::not_implemented();
  throw TypeError(std::string("cannot compare an array with a ") + nb::inst_name(other).c_str() +
                  ". Convert that with asarray.");
}

void bind_operators(ExprClass& exprs) {
  const std::initializer_list<OperatorRow> unary = {
      {"neg", "negative"}, {"pos", "positive"}, {"abs", "abs"}, {"invert", "bitwise_invert"}};
  const std::initializer_list<OperatorRow> comparisons = {
      {"eq", "equal"},      {"ne", "not_equal"}, {"lt", "less"},
      {"le", "less_equal"}, {"gt", "greater"},   {"ge", "greater_equal"}};
  const std::initializer_list<OperatorRow> arithmetic = {{"add", "add"},
                                                         {"sub", "subtract"},
                                                         {"mul", "multiply"},
                                                         {"truediv", "divide"},
                                                         {"floordiv", "floor_divide"},
                                                         {"mod", "remainder"},
                                                         {"pow", "pow"},
                                                         {"and", "bitwise_and"},
                                                         {"or", "bitwise_or"},
                                                         {"xor", "bitwise_xor"},
                                                         {"lshift", "bitwise_left_shift"},
                                                         {"rshift", "bitwise_right_shift"}};

  const auto bind_forward = [&](const OperatorRow& entry) {
    exprs.def(("__" + entry.method + "__").c_str(),
              [operation = row(entry.operation)](const ExprObject& self, Expr other) {
                return call(operation, self.expr(), std::move(other));
              },
              nb::is_operator());
  };
  for (const auto& [method, name] : unary) {
    exprs.def(("__" + method + "__").c_str(), [operation = row(name)](const ExprObject& self) {
      return call(operation, self.expr());
    });
  }
  for (const OperatorRow& entry : comparisons) bind_forward(entry);
  for (const char* name : {"__eq__", "__ne__"})
    exprs.def(name, &refuse_other_sequences, nb::arg().none(), nb::is_operator());
  exprs.attr("__hash__") = nb::none();
  for (const OperatorRow& entry : arithmetic) {
    const Operation* operation = row(entry.operation);
    bind_forward(entry);
    exprs.def(("__r" + entry.method + "__").c_str(),
              [operation](const ExprObject& self, Expr other) {
                return call(operation, std::move(other), self.expr());
              },
              nb::is_operator());
    exprs.def(("__i" + entry.method + "__").c_str(),
              [operation](nb::handle_t<ExprObject> self, Operand other) {
                return update(self, other.object, [&](Expr a, Expr b) {
                  return call(operation, std::move(a), std::move(b));
                });
              },
              nb::is_operator(), nb::sig(in_place_signature(entry.method).c_str()));
  }
}

void bind_casts(nb::module_& module, ExprClass& exprs) {
  const auto convert = [](Operand x, DType dtype, const std::optional<Rounding>& rounding,
                          bool saturate, bool copy, std::optional<Device> device) -> Typed<Expr> {
    const auto* own = instance<ExprObject>(x.object);
    const bool is_itself = !copy && !saturate && own && own->variable.dtype() == dtype;
    nb::object result = is_itself
                            ? nb::borrow(x.object)
                            : nb::cast(astype(load<Expr>(x.object), dtype, {rounding, saturate}));
    return device ? result.attr("to_device")(*device) : std::move(result);
  };
  const char* doc =
      "Converts with one rounding, straight from the source dtype.\n\n"
      "By default it rounds to nearest-even for floats and toward zero for integers. `saturate` "
      "clamps to the dtype's finite range; from a float to an integer, it always does. With "
      "copy=False, an array that has the dtype is returned as it is.";
  module.def("astype", convert, "x"_a, "dtype"_a, nb::kw_only(), "rounding"_a = nb::none(),
             "saturate"_a = false, "copy"_a = true, "device"_a = nb::none(), doc);
  exprs.def("astype", convert, "dtype"_a, nb::kw_only(), "rounding"_a = nb::none(),
            "saturate"_a = false, "copy"_a = true, "device"_a = nb::none(), doc);
  module.def("bitcast", &bitcast, "x"_a, "dtype"_a,
             "The same bits as another dtype.\n\nBetween widths the last axis grows or shrinks, "
             "and the first narrow element is the lowest bits of a wide one.");
  module.def("weak", &weak, "scalar"_a,
             "A 0-d value that promotes like a host scalar, so that a scalar can live on the "
             "device without changing a result's dtype.");
}

void bind_catalogue(nb::module_& module) {
  nb::class_<Operation>(module, "Operation", "A row of the catalogue.")
      .def_ro("name", &Operation::name)
      .def_ro("formula", &Operation::formula)
      .def_ro("arity", &Operation::arity)
      .def_ro("default_parameter", &Operation::default_parameter,
              "The last operand's default, if it is a parameter such as a slope.")
      .def_ro("ulps", &Operation::ulps,
              "The error bound in float32 and float64; 0 means exact or correctly rounded.")
      .def("__repr__", [](const Operation& self) {
        return "<Operation " + std::string(self.name) + ": " + std::string(self.formula) + ">";
      });
  module.def(
      "operations", [] { return std::vector<Operation>(operations().begin(), operations().end()); },
      "The catalogue. Each row's `name` is a function of this package.");
  module.def("supports", &supports, "operation"_a, "dtype"_a,
             "Whether the operation of this name takes operands of `dtype`.");
}

}  // namespace

void bind_operations(nb::module_& module, ExprClass& exprs) {
  bind_functions_with_options(module);
  for (const Operation& operation : operations()) {
    const bool is_bound = nb::hasattr(module, std::string(operation.name).c_str());
    if (!is_bound) bind_function(module, &operation);
  }
  bind_operators(exprs);
  bind_casts(module, exprs);
  bind_catalogue(module);
}

}  // namespace fusewise::python
