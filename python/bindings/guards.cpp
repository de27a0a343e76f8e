#include "guards.hpp"

namespace fusewise::python {
namespace {

PyObject* item_of(PyObject* tuple, Py_ssize_t position) {
  return PyTuple_GET_ITEM(tuple, position);
}

/// Stops at the first object for which `visit` returns false, and tells whether there was none.
bool visit_contents(nb::handle container, const auto& visit) {
  PyObject* object = container.ptr();
  if (PyList_Check(object)) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(object); ++i) {
      if (!visit(PyList_GET_ITEM(object, i))) return false;
    }
    return true;
  }
  if (PyType_Check(object)) object = reinterpret_cast<PyTypeObject*>(object)->tp_dict;
  PyObject *key = nullptr, *value = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(object, &position, &key, &value) != 0;) {
    if (!visit(key) || !visit(value)) return false;
  }
  return true;
}

bool has_item(PyObject* guard) {
  PyObject* const found = PyDict_GetItemWithError(item_of(guard, 0), item_of(guard, 1));
  // The guard of a missing item has no third element.
  return found == (PyTuple_GET_SIZE(guard) == 3 ? item_of(guard, 2) : nullptr);
}

bool has_attribute(PyObject* guard) {
  const nb::object found = nb::steal(PyObject_GetAttr(item_of(guard, 0), item_of(guard, 1)));
  if (!found.is_valid()) PyErr_Clear();
  return found.ptr() == item_of(guard, 2);
}

bool has_code(PyObject* guard) {
  return PyFunction_GET_CODE(item_of(guard, 0)) == item_of(guard, 1);
}

bool has_value(PyObject* guard) { return PyCell_GET(item_of(guard, 0)) == item_of(guard, 1); }

bool all_hold(PyObject* guards, const auto& holds) {
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(guards); ++i) {
    if (!holds(PyList_GET_ITEM(guards, i))) return false;
  }
  return true;
}

}  // namespace

bool guards_hold(nb::handle guards) {
  return all_hold(item_of(guards.ptr(), 0), has_item) &&
         all_hold(item_of(guards.ptr(), 1), has_attribute) &&
         all_hold(item_of(guards.ptr(), 2), has_code) &&
         all_hold(item_of(guards.ptr(), 3), has_value) &&
         all_hold(item_of(guards.ptr(), 4), [](PyObject* guard) {
           return has_contents(item_of(guard, 0), item_of(guard, 1));
         });
}

nb::tuple contents_of(nb::handle container) {
  nb::list contents;
  visit_contents(container,
                 [&](PyObject* object) { return contents.append(nb::handle(object)), true; });
  return nb::tuple(contents);
}

bool has_contents(nb::handle container, nb::handle contents) {
  const Py_ssize_t size = PyTuple_GET_SIZE(contents.ptr());
  Py_ssize_t position = 0;
  const auto is_next = [&](PyObject* object) {
    if (position == size) return false;
    return item_of(contents.ptr(), position++) == object;
  };
  return visit_contents(container, is_next) && position == size;
}

}  // namespace fusewise::python
