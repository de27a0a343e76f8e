#pragma once

// Lets a function over the C++ API's types be bound as it stands: `Expr` takes expressions, numbers
// and any library's arrays, `Dims` an integer or a sequence, `Device` a string, and so on.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <fusewise/detail/interop.hpp>
#include <fusewise/detail/variable.hpp>
#include <fusewise/fusewise.hpp>

#include "body.hpp"

namespace fusewise::python {

// What the instances of the Python classes hold. In Python a tensor is an expression too.
struct ExprObject {
  Expr expr() const {
    review();
    return variable.value();
  }
  /// Comes before each use of the value, and may evaluate it.
  void review() const;

  mutable detail::Variable variable;
  Body::Membership membership{*this};
};
struct TensorObject : ExprObject {
  explicit TensorObject(Tensor value) : ExprObject{detail::Variable(std::move(value))} {}

  const Tensor& tensor() const {
    detail::follow_lender(*variable.tensor());
    return *variable.tensor();
  }
};
template <class T>
struct Boxed {
  T value;
};

/// Looked up once, where nanobind would search a table at every conversion.
template <class Object>
nb::handle python_type() {
  static const nb::handle type = nb::type<Object>();
  return type;
}

/// The contents of `object` if it is an instance of that class, or else null.
template <class Object>
Object* instance(nb::handle object) {
  auto* const type = reinterpret_cast<PyTypeObject*>(python_type<Object>().ptr());
  const bool usable = PyObject_TypeCheck(object.ptr(), type) && nb::inst_ready(object);
  return usable ? nb::inst_ptr<Object>(object) : nullptr;
}

/// A new `Expr`.
nb::object make_expr_object(detail::Variable variable);

inline bool is_list_or_tuple(nb::handle object) {
  return PyTuple_Check(object.ptr()) || PyList_Check(object.ptr());
}

/// `accepts` looks only at an object's type, to choose an overload. `load` throws if its value is
/// wrong, so that the user sees the cause and not just a list of signatures.
template <class T>
struct Converter;

#define FUSEWISE_CONVERTER(Type, input_name, output_name)                      \
  template <>                                                                  \
  struct Converter<Type> {                                                     \
    static constexpr auto name = nb::detail::io_name(input_name, output_name); \
    static bool accepts(nb::handle object) noexcept;                           \
    static Type load(nb::handle object);                                       \
    static nb::object dump(const Type& value);                                 \
  }

FUSEWISE_CONVERTER(Scalar, "complex", "typing.Any");
FUSEWISE_CONVERTER(Tensor, "fusewise._typing.Array", "fusewise._core.Tensor");
FUSEWISE_CONVERTER(Expr, "fusewise._typing.Operand", "fusewise._core.Expr");
FUSEWISE_CONVERTER(Dims, "fusewise._typing.Dims", "tuple[int, ...]");
FUSEWISE_CONVERTER(DType, "fusewise._typing.DTypeLike", "fusewise._core.DType");
FUSEWISE_CONVERTER(Device, "fusewise._typing.DeviceLike", "fusewise._core.Device");
FUSEWISE_CONVERTER(Stream, "fusewise._typing.StreamLike", "int");
#undef FUSEWISE_CONVERTER

/// What `Expr` takes, kept as the object that it is.
struct Operand {
  nb::handle object;
};

template <>
struct Converter<Operand> {
  static constexpr auto name = Converter<Expr>::name;
  static bool accepts(nb::handle object) noexcept { return Converter<Expr>::accepts(object); }
  static Operand load(nb::handle object) { return {object}; }
};

/// An enumeration of choices, which takes their names too.
template <class T>
concept Option = std::is_enum_v<T> && !std::same_as<T, DType>;

/// The value of a member of the enumeration `type`, given it or its name.
std::int64_t load_option(const std::type_info& type, nb::handle members, nb::handle object);
nb::object dump_option(const std::type_info& type, std::int64_t value);

template <Option T>
struct Converter<T> {
  static constexpr auto name = nb::detail::const_name<T>();
  static bool accepts(nb::handle object) noexcept { return PyUnicode_Check(object.ptr()); }
  static T load(nb::handle object) {
    return static_cast<T>(load_option(typeid(T), python_type<T>(), object));
  }
  static nb::object dump(T value) {
    return dump_option(typeid(T), static_cast<std::int64_t>(value));
  }
};

template <class T>
concept Converted = requires { Converter<T>::name; };

template <class T>
T load(nb::handle object) {
  return Converter<T>::load(object);
}

template <Converted T>
struct Converter<std::optional<T>> {
  static constexpr auto name = nb::detail::optional_name(Converter<T>::name);
  static bool accepts(nb::handle object) noexcept {
    return object.is_none() || Converter<T>::accepts(object);
  }
  static std::optional<T> load(nb::handle object) {
    if (object.is_none()) return {};
    return Converter<T>::load(object);
  }
  static nb::object dump(const std::optional<T>& value) {
    return value ? Converter<T>::dump(*value) : nb::none();
  }
};

template <Converted T>
struct Converter<std::vector<T>> {
  static constexpr auto name = nb::detail::io_name("collections.abc.Sequence[", "tuple[") +
                               Converter<T>::name + nb::detail::io_name("]", ", ...]");
  static bool accepts(nb::handle object) noexcept { return is_list_or_tuple(object); }
  static std::vector<T> load(nb::handle object) {
    std::vector<T> items;
    for (const nb::handle item : object) items.push_back(Converter<T>::load(item));
    return items;
  }
  static nb::object dump(const std::vector<T>& items) {
    nb::list list;
    for (const T& item : items) list.append(Converter<T>::dump(item));
    return nb::tuple(list);
  }
};

/// None, one item, or a list or tuple of them.
template <Converted T>
struct Converter<OneOrMore<T>> {
  static constexpr auto name =
      Converter<T>::name + nb::detail::const_name(" | ") + Converter<std::vector<T>>::name;
  static bool accepts(nb::handle object) noexcept {
    return object.is_none() || is_list_or_tuple(object) || Converter<T>::accepts(object);
  }
  static OneOrMore<T> load(nb::handle object) {
    if (object.is_none()) return {};
    if (is_list_or_tuple(object)) return Converter<std::vector<T>>::load(object);
    return Converter<T>::load(object);
  }
  static nb::object dump(const OneOrMore<T>& items) {
    return Converter<std::vector<T>>::dump(items);
  }
};

/// nanobind's side of a converter. It loads at the call, where an exception may pass.
template <class T>
struct Caster {
  using Value = T;
  template <class>
  using Cast = T;
  static constexpr auto Name = Converter<T>::name;  // NOLINT(readability-identifier-naming)

  bool from_python(nb::handle object, std::uint32_t, nb::detail::cleanup_list*) noexcept {
    source = object;
    return Converter<T>::accepts(object);
  }
  template <class>
  static constexpr bool can_cast() {
    return true;
  }
  explicit operator T() const { return Converter<T>::load(source); }

  static nb::handle from_cpp(const T& value, nb::rv_policy, nb::detail::cleanup_list*) {
    return Converter<T>::dump(value).release();
  }

  nb::handle source;
};

}  // namespace fusewise::python

namespace nanobind::detail {

#define FUSEWISE_CASTER(Type) \
  struct type_caster<Type> : fusewise::python::Caster<Type> {}
template <>
FUSEWISE_CASTER(fusewise::DType);
template <class T>
  requires fusewise::python::Option<T>
struct type_caster<T, enable_if_t<std::is_enum_v<T>>> : fusewise::python::Caster<T> {};
template <fusewise::python::Converted T>
  requires std::is_class_v<T>
FUSEWISE_CASTER(T);
template <fusewise::python::Converted T>
FUSEWISE_CASTER(std::optional<T>);
template <fusewise::python::Converted T>
FUSEWISE_CASTER(std::vector<T>);
#undef FUSEWISE_CASTER

}  // namespace nanobind::detail
