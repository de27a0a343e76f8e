#pragma once

#include "casters.hpp"
#include "gil.hpp"

namespace fusewise::python {

using namespace nb::literals;

using ExprClass = nb::class_<ExprObject>;
using TensorClass = nb::class_<TensorObject, ExprObject>;

/// Any object, which the stub describes as a `T`.
template <class T>
using Typed = nb::typed<nb::object, T>;
/// An `out=` argument, kept as it was passed so that the call can return it.
using Out = Typed<OneOrMore<Tensor>>;

// One function for each file. module.cpp calls them in this order.
void bind_types(nb::module_& module);
void bind_tensors(nb::module_& module, ExprClass& exprs, TensorClass& tensors);
void bind_dlpack(nb::module_& module, ExprClass& exprs);
void bind_operations(nb::module_& module, ExprClass& exprs);
void bind_matmul(nb::module_& module, ExprClass& exprs);
void bind_attention(nb::module_& module);
void bind_reductions(nb::module_& module, ExprClass& exprs);
void bind_gradients(nb::module_& module);
void bind_scans(nb::module_& module);
void bind_compare(nb::module_& module);
void bind_views(nb::module_& module, ExprClass& exprs, TensorClass& tensors);
void bind_subscripts(ExprClass& exprs);
void bind_manipulation(nb::module_& module);
void bind_indexing(nb::module_& module);
void bind_sets(nb::module_& module);
void bind_fills(nb::module_& module);
void bind_sorting(nb::module_& module);
void bind_eval(nb::module_& module);
void bind_prepare(nb::module_& module);
void bind_program(nb::module_& module);
void bind_region(nb::module_& module);
void bind_fuse(nb::module_& module);
void bind_scaled(nb::module_& module);
void bind_files(nb::module_& module);
void bind_runtime(nb::module_& module);

/// An attribute of a module, imported at its first use and kept for ever. An import releases the
/// GIL, so it would deadlock with another thread inside the initializer of a static.
class Imported {
 public:
  constexpr Imported(const char* module, const char* name) : module_(module), name_(name) {}

  nb::handle get() {
    if (object_ == nullptr)
      object_ = nb::object(nb::module_::import_(module_).attr(name_)).release().ptr();
    return object_;
  }
  template <class... Arguments>
  nb::object operator()(Arguments&&... arguments) {
    return get()(std::forward<Arguments>(arguments)...);
  }

 private:
  const char *module_, *name_;
  PyObject* object_ = nullptr;
};

/// Shares `object` with the library, which may let go of it on any thread.
inline std::shared_ptr<PyObject> hold(nb::object object) {
  return {object.release().ptr(), [](PyObject* held) {
            if (const WithGil gil; gil) parking([&] { Py_DECREF(held); });
          }};
}

}  // namespace fusewise::python
