// Dtypes, devices and the enumerations.

#include "bindings.hpp"

namespace fusewise::python {
namespace {

/// An enumeration whose members are their names, so that callers may pass plain strings.
template <class Enum>
void bind_enum(nb::module_& module, const char* name, const char* doc,
               std::initializer_list<std::pair<const char*, Enum>> members) {
  nb::enum_<Enum> type(module, name, doc, nb::is_str());
  for (const auto& [member, value] : members) type.str_value(member, value, member);
}

#define FUSEWISE_MEMBER(name) {#name, name}

void bind_enums(nb::module_& module) {
  {
    using enum Kind;
    bind_enum<Kind>(module, "Kind", "Families of dtypes, in the order of promotion.",
                    {FUSEWISE_MEMBER(boolean), FUSEWISE_MEMBER(integer), FUSEWISE_MEMBER(floating),
                     FUSEWISE_MEMBER(complex)});
  }
  using enum Rounding;
  bind_enum<Rounding>(module, "Rounding",
                      "How `astype` treats a value that the new dtype cannot hold exactly.",
                      {FUSEWISE_MEMBER(nearest_even), FUSEWISE_MEMBER(toward_zero),
                       FUSEWISE_MEMBER(up), FUSEWISE_MEMBER(down), FUSEWISE_MEMBER(nearest_away)});
  using enum Order;
  bind_enum<Order>(module, "Order", "The layout of new tensors: row-major, or the inputs' own.",
                   {FUSEWISE_MEMBER(row_major), FUSEWISE_MEMBER(keep)});
  using enum Precision;
  bind_enum<Precision>(
      module, "Precision",
      "`reproducible` gives the same bits on every device, but for matrix products of 8- and "
      "16-bit floats. `portable` includes those. `fast` may use the GPU's approximate "
      "instructions.",
      {FUSEWISE_MEMBER(reproducible), FUSEWISE_MEMBER(fast), FUSEWISE_MEMBER(portable)});
  using enum MatmulPath;
  bind_enum<MatmulPath>(
      module, "MatmulPath", "What multiplies matrices: our own kernels, or on a GPU cuBLASLt.",
      {FUSEWISE_MEMBER(automatic), FUSEWISE_MEMBER(fused), FUSEWISE_MEMBER(library)});
  using enum NanPolicy;
  bind_enum<NanPolicy>(
      module, "NanPolicy",
      "Whether a maximum or minimum with a NaN gives the NaN or the other operand.",
      {FUSEWISE_MEMBER(propagate), FUSEWISE_MEMBER(ignore)});
}

/// Equality with any spelling, since `x.dtype == numpy.float32` must not be silently false.
template <class T>
bool is_named_by(const Boxed<T>& self, nb::handle other) try {
  return Converter<T>::accepts(other) && self.value == load<T>(other);
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_TypeError) && !error.matches(PyExc_ValueError)) throw;
  return false;
}

constexpr const char* equality_signature = "def __eq__(self, other: object, /) -> bool";

void bind_dtypes(nb::module_& module) {
  // `bool` would hide the built-in from the stub's annotations, so __init__.py adds that name.
  const auto attribute = [](DType dtype) {
    return dtype == bool_ ? "bool_" : std::string(to_string(dtype));
  };
  using Self = const Boxed<DType>&;
  nb::class_<Boxed<DType>>(module, "DType", "The type of a tensor's elements.")
      .def_prop_ro("name", [](Self self) { return to_string(self.value); })
      .def_prop_ro("bit_width", [](Self self) { return bit_width(self.value); })
      .def_prop_ro(
          "itemsize", [](Self self) { return (bit_width(self.value) + 7) / 8; },
          "The bytes of an element, rounded up.")
      .def_prop_ro("kind", [](Self self) { return kind_of(self.value); })
      .def_prop_ro(
          "__numpy_dtype__",
          [](Self self) {
            static constinit Imported numpy_dtype("fusewise._numpy", "numpy_dtype");
            return numpy_dtype(self.value);
          },
          "From NumPy 2.4 on, `numpy.dtype` reads this.")
      .def("__str__", [](Self self) { return to_string(self.value); })
      .def("__repr__", [](Self self) { return "fusewise." + std::string(to_string(self.value)); })
      .def("__hash__", [](Self self) { return static_cast<int>(self.value); })
      .def("__eq__", &is_named_by<DType>, "other"_a.none(), nb::sig(equality_signature))
      .def("__reduce__", [attribute](Self self) { return attribute(self.value); });
  for (const DType dtype : all_dtypes()) module.attr(attribute(dtype).c_str()) = dtype;

  module.def(
      "all_dtypes", [] { return std::vector<DType>(all_dtypes().begin(), all_dtypes().end()); },
      "Every dtype.");
}

/// The standard lets an array stand for its dtype.
DType dtype_of_object(nb::handle object) {
  return Converter<Expr>::accepts(object) ? load<Expr>(object).dtype() : load<DType>(object);
}

DType promoted(const nb::args& objects) {
  std::vector<Expr> operands;
  for (const nb::handle object : objects) {
    operands.push_back(Converter<Expr>::accepts(object) ? load<Expr>(object)
                                                        : zeros({}, {load<DType>(object)}));
  }
  return result_type(operands);
}

void bind_dtype_info(nb::module_& module) {
  nb::class_<FloatInfo>(module, "FloatInfo", "The limits of a float dtype.")
      .def_ro("dtype", &FloatInfo::dtype)
      .def_ro("bits", &FloatInfo::bits)
      .def_ro("eps", &FloatInfo::eps, "The distance from 1 to the next greater value.")
      .def_ro("max", &FloatInfo::max)
      .def_ro("min", &FloatInfo::min)
      .def_ro("smallest_normal", &FloatInfo::smallest_normal);
  nb::class_<IntegerInfo>(module, "IntegerInfo", "The limits of an integer dtype.")
      .def_ro("dtype", &IntegerInfo::dtype)
      .def_ro("bits", &IntegerInfo::bits)
      .def_ro("max", &IntegerInfo::max)
      .def_ro("min", &IntegerInfo::min);

  module.def(
      "finfo", [](nb::handle type) { return finfo(dtype_of_object(type)); }, "type"_a,
      "The limits of a float dtype or array, or of each part of a complex one.");
  module.def(
      "iinfo", [](nb::handle type) { return iinfo(dtype_of_object(type)); }, "type"_a,
      "The limits of an integer dtype or array.");
  module.def(
      "can_cast", [](nb::handle from, DType to) { return can_cast(dtype_of_object(from), to); },
      "from_"_a, "to"_a, "Whether a dtype or an array that meets `to` promotes to `to`.");
  module.def("result_type", &promoted, "arrays_and_dtypes"_a,
             "The dtype of an operation on arrays, numbers and tensors of these dtypes.");
}

void bind_devices(nb::module_& module) {
  using Self = const Boxed<Device>&;
  nb::class_<Boxed<Device>>(module, "Device", "The CPU or one GPU.")
      .def(
          "__init__", [](Boxed<Device>* self, Device device) { new (self) Boxed<Device>{device}; },
          "name"_a, R"(From "cpu", "cuda", "cuda:1" or a torch.device.)")
      .def_prop_ro("type", [](Self self) { return self.value == cpu() ? "cpu" : "cuda"; })
      .def_prop_ro("index", [](Self self) { return self.value.index; })
      .def("__str__", [](Self self) { return to_string(self.value); })
      .def("__repr__", [](Self self) { return "Device('" + to_string(self.value) + "')"; })
      .def("__hash__", [](Self self) { return self.value == cpu() ? 0 : self.value.index + 1; })
      .def("__eq__", &is_named_by<Device>, "other"_a.none(), nb::sig(equality_signature))
      .def("__reduce__", [](Self self) {
        return nb::make_tuple(nb::type<Boxed<Device>>(), nb::make_tuple(to_string(self.value)));
      });

  module.def("cpu", &cpu, "The CPU.");
  module.def(
      "cuda", [](std::optional<int> index) { return index ? cuda(*index) : cuda(); },
      "index"_a = nb::none(),
      "An NVIDIA GPU, by default the current one. It need not be present until used.");
  module.def("cuda_device_count", &cuda_device_count, nb::call_guard<WithoutGil>(),
             "0 without a GPU, without its driver, or in a CPU-only build.");
  module.def("device_name", &device_name, "device"_a,
             "The GPU's product name, or the CPU's instruction set and thread count.");
}

}  // namespace

void bind_types(nb::module_& module) {
  bind_enums(module);
  bind_dtypes(module);
  bind_dtype_info(module);
  bind_devices(module);
}

}  // namespace fusewise::python
