#pragma once

// Lists, tuples and dicts of results and outputs, nested to any depth. The library sees their
// leaves.

#include "casters.hpp"

namespace fusewise::python {

/// Makes a container that holds itself a `RecursionError`.
struct Nesting {
  Nesting() {
    if (Py_EnterRecursiveCall(" in a list, tuple or dict") != 0) throw nb::python_error();
  }
  ~Nesting() { Py_LeaveRecursiveCall(); }
};

/// Visits the items of a list or tuple, which the visits may change.
void for_each_item(nb::handle sequence, const auto& visit) {
  const Nesting nesting;
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(sequence.ptr()); ++i) {
    visit(nb::borrow(PySequence_Fast_GET_ITEM(sequence.ptr(), i)));
  }
}

inline bool is_container(nb::handle value) {
  return is_list_or_tuple(value) || PyDict_Check(value.ptr());
}

/// A list or tuple itself, and a dict's values.
inline nb::object items_of(nb::handle container) {
  return PyDict_Check(container.ptr()) ? nb::list(container.attr("values")())
                                       : nb::borrow(container);
}

void for_each_leaf(nb::handle value, const auto& visit) {
  if (!is_container(value)) return visit(value);
  for_each_item(items_of(value), [&](nb::handle item) { for_each_leaf(item, visit); });
}

/// None has no leaves.
template <class T>
OneOrMore<T> load_leaves(nb::handle value) {
  OneOrMore<T> leaves;
  if (value.is_none()) return leaves;
  for_each_leaf(value, [&](nb::handle leaf) { leaves.push_back(load<T>(leaf)); });
  return leaves;
}

/// How some results are nested.
class Structure {
 public:
  /// That of a lone result.
  Structure() = default;
  explicit Structure(nb::handle results);

  /// Throws unless `out` is nested alike, since equal counts alone could pair the wrong arrays.
  /// Lists match tuples, and a lone array matches a sequence of one. Dicts have the same keys in
  /// the same order.
  void check(const char* operation, nb::handle out, const char* name = "out") const;

  /// The same containers, with these leaves.
  nb::object fill(std::span<const nb::object> leaves) const { return take_leaves(leaves); }
  nb::object fill(std::span<const Tensor> leaves) const;

 private:
  bool is_leaf() const { return !make_.is_valid() && !keys_.is_valid(); }
  bool matches(nb::handle out) const;
  std::string describe() const;
  nb::object take_leaves(std::span<const nb::object>& leaves) const;

  /// Makes this sequence from a list.
  nb::object make_;
  /// The list of them, if it is a dict.
  nb::object keys_;
  std::vector<Structure> items_;
  /// A function may return None in place of any result.
  bool is_none_ = false;
};

}  // namespace fusewise::python
