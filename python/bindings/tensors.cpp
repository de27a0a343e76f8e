// What expressions and tensors tell about themselves, and their ways to the host.

#include <numeric>

#include "execute.hpp"

namespace fusewise::python {

Tensor evaluated(const ExprObject& object, bool shares) {
  if (shares) {
    const OnStream on_stream(object.variable.device().value_or(cpu()), {});
    object.variable.give_memory(cpu());
  }
  if (const std::optional<Tensor> memory = object.variable.memory()) {
    detail::follow_lender(*memory);
    return *memory;
  }
  const Expr expr = object.expr();
  detail::note_read(expr);
  Tensor value = execute(device_of({&expr, 1}), {}, [&] { return eval(expr); });
  detail::note_sources(value, {&expr, 1});
  return value;
}

namespace {

std::int64_t size_of(const ExprObject& self) {
  const Shape& shape = self.variable.shape();
  return std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

/// The value of an expression of one element, for the Python function `conversion`.
nb::object only_element(nb::handle self, const std::string& conversion) {
  const auto& object = nb::cast<const ExprObject&>(self);
  if (size_of(object) != 1) {
    throw ValueError(conversion + ": an array of shape " + to_string(object.variable.shape()) +
                     " has no single value. Index one element, or choose by element with `where`.");
  }
  const Tensor tensor = evaluated(object);
  return nb::cast(execute(tensor.device(), {}, [&] { return tensor.item(); }));
}

Tensor move_to(const Tensor& tensor, Device device, std::optional<Stream> stream) {
  const Device gpu = device == cpu() ? tensor.device() : device;
  return execute(gpu, stream, [&] { return tensor.to(device); });
}

nb::object call_numpy_helper(const char* name, auto... arguments) {
  return nb::module_::import_("fusewise._numpy").attr(name)(arguments...);
}

std::int64_t length(const ExprObject& self) {
  if (self.variable.shape().empty()) throw TypeError("len: a 0-d array has no first axis.");
  return self.variable.shape()[0];
}

std::string values_to_string(const ExprObject& self) {
  const Expr expr = self.expr();
  if (detail::is_traced(expr)) return to_string(expr);
  return execute(device_of({&expr, 1}), {}, [&] { return detail::values_to_string(expr); });
}

/// Debuggers and tracebacks call it, so it describes an expression that has no value.
std::string represent(const ExprObject& self) try {
  return values_to_string(self);
} catch (const Error&) {
  return to_string(self.variable.value());
}

nb::int_ as_index(nb::pointer_and_handle<ExprObject> self) {
  const detail::Variable& variable = self.p->variable;
  if (kind_of(variable.dtype()) != Kind::integer || !variable.shape().empty()) {
    throw TypeError("index: only a 0-d integer is an index, not " +
                    std::string(to_string(variable.dtype())) + " of shape " +
                    to_string(variable.shape()) + ".");
  }
  return nb::int_(only_element(self.h, "index"));
}

void bind_description(ExprClass& exprs, TensorClass& tensors) {
  exprs.def_prop_ro("shape", [](const ExprObject& self) { return self.variable.shape(); })
      .def_prop_ro("dtype", [](const ExprObject& self) { return self.variable.dtype(); })
      .def_prop_ro("ndim", [](const ExprObject& self) { return self.variable.shape().size(); })
      .def_prop_ro("size", &size_of, "The number of elements.")
      .def_prop_ro(
          "device", [](const ExprObject& self) { return self.variable.device().value_or(cpu()); },
          "Where it is evaluated by itself. A fill without a device can also meet a GPU's tensors.")
      .def("__len__", &length)
      .def("__repr__", &represent)
      .def("__str__", &values_to_string)
      .def_prop_ro("_is_traced",
                   [](const ExprObject& self) { return detail::is_traced(self.variable.value()); })
      .def_prop_ro("_has_memory",
                   [](const ExprObject& self) { return self.variable.memory().has_value(); })
      .def("_evaluated", &evaluated, "shares"_a = false)
      .def_prop_ro("_revision", [](const ExprObject& self) { return self.variable.revision(); });

  using Self = const TensorObject&;
  const auto print = [](Self self) {
    const Tensor& tensor = self.tensor();
    return execute(tensor.device(), {}, [&] { return to_string(tensor); });
  };
  tensors.def("__repr__", print)
      .def("__str__", print)
      .def_prop_ro(
          "strides", [](Self self) { return self.tensor().strides(); },
          "Counted in elements, not bytes.")
      .def_prop_ro(
          "is_contiguous", [](Self self) { return self.tensor().is_contiguous(); },
          "Row-major, without gaps.")
      .def_prop_ro("is_read_only", [](Self self) { return self.tensor().is_read_only(); })
      .def_prop_ro(
          "address",
          [](Self self) {
            detail::expose(self.tensor());
            return reinterpret_cast<std::uintptr_t>(self.tensor().data());
          },
          "Of the element at index 0, on the tensor's device.");
}

void bind_host_values(ExprClass& exprs) {
  exprs.def("__bool__", [](nb::handle self) { return nb::bool_(only_element(self, "bool")); })
      .def("__int__", [](nb::handle self) { return nb::int_(only_element(self, "int")); })
      .def("__index__", &as_index)
      .def(
          "__format__",
          [](nb::handle self, const nb::str& format) {
            const nb::object shown =
                nb::len(format) == 0 ? nb::str(self) : only_element(self, "format");
            return nb::str(shown.attr("__format__")(format));
          },
          "format_spec"_a)
      .def("__float__", [](nb::handle self) { return nb::float_(only_element(self, "float")); })
      .def(
          "__complex__",
          [](nb::handle self) {
            return nb::handle(&PyComplex_Type)(only_element(self, "complex"));
          },
          nb::sig("def __complex__(self) -> complex"))
      .def(
          "item",
          [](nb::handle self, const nb::args& index) {
            return only_element(index.empty() ? nb::borrow(self) : nb::object(self[index]), "item");
          },
          nb::sig("def item(self, *index: int) -> typing.Any"),
          "One element as a Python number. An array of one element needs no index.")
      .def(
          "tolist",
          [](const ExprObject& self) {
            return call_numpy_helper("view", move_to(evaluated(self), cpu(), {})).attr("tolist")();
          },
          nb::sig("def tolist(self) -> typing.Any"), "The elements as nested Python lists.")
      .def(
          "__array__",
          [](nb::handle self, nb::handle dtype, nb::handle copy) {
            return call_numpy_helper("to_numpy", self, dtype, copy);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none(),
          nb::sig("def __array__(self, dtype: typing.Any = None, copy: bool | None = None) -> "
                  "numpy.typing.NDArray[typing.Any]"))
      .def(
          "__array_namespace__",
          [](nb::handle /*self*/, const std::optional<std::string>& version) {
            static constinit Imported find("fusewise._standard", "find_namespace");
            return find(version);
          },
          nb::kw_only(), "api_version"_a = nb::none(),
          nb::sig("def __array_namespace__(self, *, api_version: str | None = None) -> typing.Any"))
      .def("__reduce__",
           [](nb::handle self) { return nb::tuple(call_numpy_helper("reduce", self)); });

  // NumPy's and CuPy's operators then leave `array + expr` to ours.
  exprs.attr("__array_ufunc__") = nb::none();
}

}  // namespace

void bind_tensors(nb::module_& module, ExprClass& exprs, TensorClass& tensors) {
  bind_description(exprs, tensors);
  bind_host_values(exprs);

  exprs.def(
      "to",
      [](const ExprObject& self, Device device, std::optional<Stream> stream) {
        return move_to(evaluated(self), device, stream);
      },
      "device"_a, nb::kw_only(), "stream"_a = nb::none(),
      "The same memory if it is on `device`, or else a row-major copy there. An expression is "
      "evaluated first.");
  exprs.def(
      "to_device",
      [](nb::pointer_and_handle<ExprObject> self, Device device, std::optional<Stream> stream) {
        if (self.p->variable.device() == device) return Typed<Expr>(nb::borrow(self.h));
        return Typed<Expr>(nb::cast(move_to(evaluated(*self.p), device, stream)));
      },
      "device"_a, nb::kw_only(), "stream"_a = nb::none(),
      "The array itself if it is on `device`, or else a row-major copy there.");
  tensors.def(
      "use_on",
      [](const TensorObject& self, Stream stream) {
        const Tensor& tensor = self.tensor();
        execute(tensor.device(), stream, [&] { tensor.use_on(stream); });
      },
      "stream"_a,
      "Makes `stream` wait for the work queued on this tensor's memory, and records it as the "
      "memory's last stream. Call it before your own kernels use `address`.");

  module.def(
      "empty",
      [](const Shape& shape, std::optional<DType> dtype, std::optional<Device> device,
         std::optional<Stream> stream) {
        const Device place = device.value_or(cpu());
        Tensor tensor =
            execute(place, stream, [&] { return empty(shape, dtype.value_or(float32), place); });
        if (!device) detail::mark_blank(tensor);
        return tensor;
      },
      "shape"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
      "stream"_a = nb::none(),
      "A row-major tensor whose elements are not initialised. By default float32, on the CPU.\n\n"
      "Without a device, it moves to a GPU if its first use is `x[key] = value` with a value "
      "there.");
  module.def(
      "empty_like",
      [](const Expr& x, std::optional<DType> dtype, std::optional<Device> device) {
        const Device place = device.value_or(x.device().value_or(cpu()));
        return execute(place, {},
                       [&] { return empty(x.shape(), dtype.value_or(x.dtype()), place); });
      },
      "x"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
      "`empty` with the shape, dtype and device of `x`.");
  module.def(
      "contiguous",
      [](const Tensor& x, std::optional<Stream> stream) {
        return execute(x.device(), stream, [&] { return contiguous(x); });
      },
      "x"_a, nb::kw_only(), "stream"_a = nb::none(),
      "The same memory if `x` is contiguous, or else a row-major copy.");
}

}  // namespace fusewise::python
