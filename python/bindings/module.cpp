#include "bindings.hpp"

namespace fusewise::python {
namespace {

/// The exceptions that NumPy would raise. nanobind makes any other `Error` a `RuntimeError`.
void translate(const std::exception_ptr& exception, void*) {
  if (!exception) park();  // Only `pthread_exit` throws what C++ cannot point to.
  // A message may hold a path, which need not be UTF-8.
  const auto text = [](const Error& error) {
    return nb::steal(PyUnicode_DecodeFSDefault(error.what()));
  };
  const auto raise = [&](PyObject* type, const Error& error) {
    PyErr_SetObject(type, text(error).ptr());
  };
  try {
    std::rethrow_exception(exception);
  } catch (const ValueError& error) {
    raise(PyExc_ValueError, error);
  } catch (const TypeError& error) {
    raise(PyExc_TypeError, error);
  } catch (const IndexError& error) {
    raise(PyExc_IndexError, error);
  } catch (const MemoryError& error) {
    raise(PyExc_MemoryError, error);
  } catch (const FileError& error) {
    // The number picks a subclass, such as FileNotFoundError.
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code().value(), text(error)).ptr());
  }
}

void bind(nb::module_& module) {
  nb::register_exception_translator(translate);
  watch_signals_and_exit();
  nb::set_leak_warnings(false);  // The dtypes and the libraries' adapters live until exit.
  module.attr("_version") = FUSEWISE_VERSION;

  ExprClass exprs(module, "Expr", nb::pooled(),
                  "A formula for a tensor.\n\n"
                  "Building one checks shapes and dtypes and computes nothing. It keeps its inputs "
                  "alive, and has the value that they had when it was built.");
  TensorClass tensors(module, "Tensor", nb::pooled(),
                      "Strided elements on one device, and the expression that reads them.\n\n"
                      "Views share the memory. Make one with `asarray`, `empty` or `eval`.");
  bind_types(module);
  bind_tensors(module, exprs, tensors);
  bind_dlpack(module, exprs);
  bind_operations(module, exprs);
  bind_matmul(module, exprs);
  bind_attention(module);
  bind_reductions(module, exprs);
  bind_scans(module);
  bind_gradients(module);
  bind_compare(module);
  bind_views(module, exprs, tensors);
  bind_subscripts(exprs);
  bind_manipulation(module);
  bind_indexing(module);
  bind_sets(module);
  bind_fills(module);
  bind_sorting(module);
  bind_eval(module);
  bind_prepare(module);
  bind_program(module);
  bind_region(module);
  bind_fuse(module);
  bind_scaled(module);
  bind_files(module);
  bind_runtime(module);
}

}  // namespace
}  // namespace fusewise::python

NB_MODULE(_core, module) { fusewise::python::bind(module); }
