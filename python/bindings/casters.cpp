#include "casters.hpp"

#include <nanobind/stl/complex.h>

#include "execute.hpp"

namespace fusewise::python {
namespace {

[[noreturn]] void refuse(const char* expected, nb::handle object, const char* advice = "") {
  throw TypeError(std::string("expected ") + expected + ", not " + nb::inst_name(object).c_str() +
                  "." + advice);
}

bool is_numpy_scalar(nb::handle object) {
  static constinit Imported type("numpy", "generic");
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.get().ptr()));
}

template <class Object>
nb::object make_instance(auto value) {
  nb::object object = nb::inst_alloc(python_type<Object>());
  new (nb::inst_ptr<Object>(object)) Object{std::move(value)};
  nb::inst_mark_ready(object);
  return object;
}

Scalar load_integer(nb::handle object) {
  if (std::int64_t value = 0; nb::try_cast(object, value)) return value;
  if (std::uint64_t value = 0; nb::try_cast(object, value)) return value;
  throw ValueError("an integer scalar must fit in 64 bits. Pass a larger one as a float.");
}

std::int64_t load_extent(nb::handle object) {
  const Py_ssize_t extent = PyNumber_AsSsize_t(object.ptr(), PyExc_ValueError);
  if (extent == -1 && PyErr_Occurred()) throw nb::python_error();
  return extent;
}

}  // namespace

void ExprObject::review() const {
  if (!variable.needs_review()) return;
  // This changes the variable itself, which the GIL guards.
  const OnStream on_stream(variable.device().value_or(cpu()), {});
  variable.review();
}

nb::object make_expr_object(detail::Variable variable) {
  return make_instance<ExprObject>(std::move(variable));
}

// NOLINTNEXTLINE(bugprone-exception-escape): the package has already imported NumPy.
bool Converter<Scalar>::accepts(nb::handle object) noexcept {
  return PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr()) ||
         PyComplex_Check(object.ptr()) || is_numpy_scalar(object);
}

Scalar Converter<Scalar>::load(nb::handle object) {
  if (PyFloat_Check(object.ptr())) return PyFloat_AS_DOUBLE(object.ptr());
  if (PyBool_Check(object.ptr())) return object.ptr() == Py_True;
  if (PyLong_Check(object.ptr())) return load_integer(object);
  if (PyComplex_Check(object.ptr())) return nb::cast<std::complex<double>>(object);
  if (is_numpy_scalar(object)) {
    const nb::object item = object.attr("item")();
    if (!is_numpy_scalar(item)) return load(item);
  }
  refuse("a number", object);
}

nb::object Converter<Scalar>::dump(const Scalar& value) {
  return std::visit([](auto number) { return nb::cast(number); }, value.value());
}

bool Converter<Tensor>::accepts(nb::handle object) noexcept {
  return is_array(object) && !Body::captures(object);
}

Tensor Converter<Tensor>::load(nb::handle object) {
  if (const auto* own = instance<TensorObject>(object)) return own->tensor();
  if (const Library* library = Library::of(object)) return library->share(object);
  const auto* lazy = instance<ExprObject>(object);
  if (const auto memory = lazy ? lazy->variable.memory() : std::nullopt) return *memory;
  refuse("a tensor or an array", object, lazy ? " Evaluate the expression first." : "");
}

nb::object Converter<Tensor>::dump(const Tensor& value) {
  return make_instance<TensorObject>(value);
}

bool Converter<Expr>::accepts(nb::handle object) noexcept {
  return instance<ExprObject>(object) || Converter<Scalar>::accepts(object) || is_array(object);
}

Expr Converter<Expr>::load(nb::handle object) {
  if (const auto* own = instance<ExprObject>(object)) return own->expr();
  if (Converter<Scalar>::accepts(object)) return Converter<Scalar>::load(object);
  if (Body::captures(object)) return load(Body::stand_in(object));
  if (is_array(object)) return Converter<Tensor>::load(object);
  refuse("an expression, an array or a number", object);
}

nb::object Converter<Expr>::dump(const Expr& value) {
  return make_expr_object(detail::Variable(value));
}

bool Converter<Dims>::accepts(nb::handle object) noexcept {
  return PyIndex_Check(object.ptr()) || PySequence_Check(object.ptr());
}

Dims Converter<Dims>::load(nb::handle object) {
  const auto* own = instance<ExprObject>(object);
  if (own ? own->variable.shape().empty() : !PySequence_Check(object.ptr()))
    return {load_extent(object)};
  Dims dims;
  for (const nb::handle item : object) dims.push_back(load_extent(item));
  return dims;
}

nb::object Converter<Dims>::dump(const Dims& value) {
  nb::list list;
  for (const std::int64_t item : value) list.append(item);
  return nb::tuple(list);
}

bool Converter<DType>::accepts(nb::handle object) noexcept { return !object.is_none(); }

DType Converter<DType>::load(nb::handle object) {
  if (const auto* own = instance<Boxed<DType>>(object)) return own->value;
  static constinit Imported parse("fusewise._parsing", "parse_dtype");
  return load(parse(object));
}

nb::object Converter<DType>::dump(const DType& value) {
  // One object for each dtype, so that `is` compares them.
  static const auto objects = [] {
    std::vector<nb::handle> made(all_dtypes().size());
    for (const DType dtype : all_dtypes()) {
      made[static_cast<std::size_t>(dtype)] = make_instance<Boxed<DType>>(dtype).release();
    }
    return made;
  }();
  return nb::borrow(objects[static_cast<std::size_t>(value)]);
}

std::int64_t load_option(const std::type_info& type, nb::handle members, nb::handle object) {
  std::int64_t value = 0;
  if (NB_CALL(enum_from_python)(NB_CTX, &type, object.ptr(), &value,
                                nb::detail::cast_flags::convert))
    return value;
  nb::list choices;
  for (const nb::handle member : members) choices.append(nb::repr(member.attr("value")));
  const nb::str message =
      nb::str("{!r} is not a {}. The choices are {}.")
          .format(object, members.attr("__name__"), nb::str(", ").attr("join")(choices));
  throw ValueError(message.c_str());
}

nb::object dump_option(const std::type_info& type, std::int64_t value) {
  return nb::steal(NB_CALL(enum_from_cpp)(NB_CTX, &type, value));
}

bool Converter<Device>::accepts(nb::handle object) noexcept { return !object.is_none(); }

Device Converter<Device>::load(nb::handle object) {
  if (const auto* own = instance<Boxed<Device>>(object)) return own->value;
  static constinit Imported parse("fusewise._parsing", "parse_device");
  return load(parse(object));
}

nb::object Converter<Device>::dump(const Device& value) {
  return make_instance<Boxed<Device>>(value);
}

bool Converter<Stream>::accepts(nb::handle object) noexcept { return !object.is_none(); }

Stream Converter<Stream>::load(nb::handle object) {
  static constinit Imported parse("fusewise._parsing", "parse_stream");
  return reinterpret_cast<void*>(nb::cast<std::uintptr_t>(parse(object)));
}

nb::object Converter<Stream>::dump(const Stream& value) {
  return nb::int_(reinterpret_cast<std::uintptr_t>(value.handle()));
}

}  // namespace fusewise::python
