#include "signature.hpp"

#include "structure.hpp"

namespace fusewise::python {
namespace {

enum class Role : std::uint8_t { array, real, complex, expression, sequence, mapping, constant };

/// Comes before a library's address in a key. No dtype has this value.
constexpr std::uint8_t library_mark = 0xff;

Role role_of(nb::handle value) {
  PyObject* const object = value.ptr();
  if (PyFloat_CheckExact(object)) return Role::real;
  if (is_list_or_tuple(value)) return Role::sequence;
  if (PyDict_Check(object)) return Role::mapping;
  if (is_array(value)) return Role::array;
  if (instance<ExprObject>(value)) return Role::expression;
  if (PyLong_Check(object) || !Converter<Scalar>::accepts(value)) return Role::constant;
  const Scalar::Value number = load<Scalar>(value).value();
  if (std::holds_alternative<double>(number)) return Role::real;
  return std::holds_alternative<std::complex<double>>(number) ? Role::complex : Role::constant;
}

}  // namespace

Signature::Signature(bool may_borrow) : may_borrow_(may_borrow) {
  words_.reserve(256);
  arguments_.reserve(8);
}

void Signature::add_arguments(nb::handle value) {
  const Role role = role_of(value);
  append(role);
  switch (role) {
    case Role::array:
      arguments_.emplace_back(add_array(value));
      break;
    case Role::real:
    case Role::complex:
      arguments_.emplace_back(load<Scalar>(value));
      break;
    case Role::expression:
      is_lazy_ = true;
      break;
    case Role::sequence:
      if (!PyTuple_CheckExact(value.ptr())) add_constant(value.type());
      append(PySequence_Fast_GET_SIZE(value.ptr()));
      for_each_item(value, [&](nb::handle item) { add_arguments(item); });
      break;
    case Role::mapping: {
      const Nesting nesting;
      append(PyDict_GET_SIZE(value.ptr()));
      for (const auto [name, item] : nb::borrow<nb::dict>(value)) {
        add_constant(name);
        add_arguments(item);
      }
      break;
    }
    case Role::constant:
      add_constant(value);
      break;
  }
}

OneOrMore<Tensor> Signature::add_outputs(nb::handle out) {
  OneOrMore<Tensor> tensors;
  if (out.is_none()) return tensors;
  for_each_leaf(out, [&](nb::handle array) { tensors.push_back(add_array(array)); });
  return tensors;
}

Tensor Signature::add_array(nb::handle array) {
  const Library* library = instance<TensorObject>(array) ? nullptr : Library::of(array);
  if (library && !library_) {
    library_ = library;
    append(library_mark);  // A trace knows how to allocate this library's results.
    append(library);
  }
  const bool borrows = may_borrow_ && library && library->adapter().is(library_->adapter());
  Tensor tensor = borrows ? library->borrow(array) : load<Tensor>(array);

  const Device device = tensor.device();
  const std::size_t rank = tensor.ndim();
  append(std::array{static_cast<std::uint8_t>(tensor.dtype()), static_cast<std::uint8_t>(rank),
                    static_cast<std::uint8_t>(device.type),
                    static_cast<std::uint8_t>(device.index)});
  for (const Dims* dims : {&tensor.shape(), &tensor.strides()}) {
    words_.append(reinterpret_cast<const char*>(dims->begin()), rank * sizeof(std::int64_t));
  }
  return tensor;
}

void Signature::add_constant(nb::handle value) {
  if (PyObject_Hash(value.ptr()) == -1) {
    PyErr_Clear();
    throw TypeError(
        std::string("fuse: an argument of type ") + nb::inst_name(value).c_str() +
        " is neither an array nor hashable. Pass the arrays and numbers in it instead.");
  }
  append(Py_TYPE(value.ptr()));  // 1 and True are equal, but promote differently.
  constants_.push_back(nb::borrow(value));
}

nb::object Signature::key() const {
  nb::bytes bytes(words_.data(), words_.size());
  if (constants_.empty()) return bytes;
  nb::list parts;
  parts.append(bytes);
  for (const nb::object& constant : constants_) parts.append(constant);
  return nb::tuple(parts);
}

nb::object Signature::substitute(nb::handle value, std::span<const Expr>& parameters) {
  switch (role_of(value)) {
    case Role::array:
    case Role::real:
    case Role::complex: {
      if (parameters.empty()) throw Error("fuse: an argument changed while it was being traced.");
      nb::object parameter = nb::cast(parameters.front());
      parameters = parameters.subspan(1);
      return parameter;
    }
    case Role::sequence: {
      nb::list items;
      for (const nb::handle item : value) items.append(substitute(item, parameters));
      const bool is_named_tuple = nb::hasattr(value, "_make");
      return is_named_tuple ? value.attr("_make")(items) : value.type()(items);
    }
    case Role::mapping: {
      nb::dict items;
      for (const auto [name, item] : nb::borrow<nb::dict>(value)) {
        items[name] = substitute(item, parameters);
      }
      return items;
    }
    default:
      return nb::borrow(value);
  }
}

}  // namespace fusewise::python
