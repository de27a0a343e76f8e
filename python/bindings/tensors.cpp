// What expressions and tensors tell about themselves, and their ways to the host.

#include "execute.hpp"

namespace fusewise::python {
namespace {

Tensor evaluated(nb::handle self) {
  if (const auto* own = instance<TensorObject>(self)) return own->tensor();
  const Expr expr = load<Expr>(self);
  return execute(device_of({&expr, 1}), {}, [&] { return eval(expr); });
}

/// The value of an expression of one element, for the Python function `conversion`.
nb::object only_element(nb::handle self, const std::string& conversion) {
  const Expr expr = load<Expr>(self);
  if (expr.size() != 1) {
    throw ValueError(conversion + ": an array of shape " + to_string(expr.shape()) +
                     " has no single value. Index one element, or choose by element with `where`.");
  }
  const Tensor tensor = evaluated(self);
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

void bind_description(ExprClass& exprs, TensorClass& tensors) {
  exprs.def_prop_ro("shape", [](const ExprObject& self) { return self.variable.shape(); })
      .def_prop_ro("dtype", [](const ExprObject& self) { return self.variable.dtype(); })
      .def_prop_ro("ndim", [](const ExprObject& self) { return self.variable.shape().size(); })
      .def_prop_ro(
          "size", [](const ExprObject& self) { return self.expr().size(); },
          "The number of elements.")
      .def_prop_ro(
          "device", [](const ExprObject& self) { return self.variable.device(); },
          "None if nothing in the expression lives on a device.")
      .def("__len__", &length)
      .def("__repr__", [](const ExprObject& self) { return to_string(self.expr()); })
      .def_prop_ro("_revision", [](const ExprObject& self) { return self.variable.revision(); });

  using Self = const TensorObject&;
  tensors.def_prop_ro("device", [](Self self) { return self.tensor().device(); })
      .def_prop_ro(
          "strides", [](Self self) { return self.tensor().strides(); },
          "Counted in elements, not bytes.")
      .def_prop_ro(
          "is_contiguous", [](Self self) { return self.tensor().is_contiguous(); },
          "Row-major, without gaps.")
      .def_prop_ro("is_read_only", [](Self self) { return self.tensor().is_read_only(); })
      .def_prop_ro(
          "address",
          [](Self self) { return reinterpret_cast<std::uintptr_t>(self.tensor().data()); },
          "Of the element at index 0, on the tensor's device.")
      .def("__repr__", [](Self self) {
        const Tensor& tensor = self.tensor();
        return execute(tensor.device(), {}, [&] { return to_string(tensor); });
      });
}

void bind_host_values(ExprClass& exprs) {
  exprs.def("__bool__", [](nb::handle self) { return nb::bool_(only_element(self, "bool")); })
      .def("__int__", [](nb::handle self) { return nb::int_(only_element(self, "int")); })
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
          [](nb::handle self) {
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
      .def("__reduce__",
           [](nb::handle self) { return nb::tuple(call_numpy_helper("reduce", self)); });

  // NumPy's and CuPy's operators then leave `array + expr` to ours.
  exprs.attr("__array_ufunc__") = nb::none();
}

}  // namespace

void bind_tensors(nb::module_& module, ExprClass& exprs, TensorClass& tensors) {
  bind_description(exprs, tensors);
  bind_host_values(exprs);

  tensors.def(
      "to",
      [](const TensorObject& self, Device device, std::optional<Stream> stream) {
        return move_to(self.tensor(), device, stream);
      },
      "device"_a, nb::kw_only(), "stream"_a = nb::none(),
      "The same memory if it is on `device`, or else a row-major copy there.");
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
        return execute(place, stream, [&] { return empty(shape, dtype.value_or(float32), place); });
      },
      "shape"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
      "stream"_a = nb::none(),
      "A row-major tensor whose elements are not initialised. By default float32, on the CPU.");
  module.def(
      "contiguous",
      [](const Tensor& x, std::optional<Stream> stream) {
        return execute(x.device(), stream, [&] { return contiguous(x); });
      },
      "x"_a, nb::kw_only(), "stream"_a = nb::none(),
      "The same memory if `x` is contiguous, or else a row-major copy.");
}

}  // namespace fusewise::python
