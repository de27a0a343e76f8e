#include "structure.hpp"

namespace fusewise::python {
namespace {

nb::object maker_of(nb::handle sequence) {
  if (PyList_Check(sequence.ptr())) return nb::borrow(nb::handle(&PyList_Type));
  const bool is_named_tuple = !PyTuple_CheckExact(sequence.ptr()) && nb::hasattr(sequence, "_make");
  return is_named_tuple ? nb::getattr(sequence, "_make") : nb::borrow(nb::handle(&PyTuple_Type));
}

}  // namespace

Structure::Structure(nb::handle results) : is_none_(results.is_none()) {
  if (!is_container(results)) return;
  if (is_list_or_tuple(results)) {
    make_ = maker_of(results);
  } else {
    keys_ = nb::list(results);
  }
  for_each_item(items_of(results), [&](nb::handle item) { items_.emplace_back(item); });
}

void Structure::check(const char* operation, nb::handle out, const char* name) const {
  if (out.is_none() || matches(out)) return;
  const Structure given(out);
  const Structure& sequence = is_leaf() ? given : *this;
  if (is_leaf() != given.is_leaf() && sequence.make_.is_valid() && sequence.items_.size() == 1 &&
      sequence.items_[0].is_leaf()) {
    return;
  }
  throw ValueError(std::string(operation) + ": the results are " + describe() + ", but " + name +
                   " is " + given.describe() + ". Nest them alike.");
}

bool Structure::matches(nb::handle out) const {
  if (!is_container(out)) return is_leaf() && !is_none_;
  if (is_list_or_tuple(out) ? !make_.is_valid() : !keys_.is_valid() || !keys_.equal(nb::list(out)))
    return false;
  const nb::object given = items_of(out);
  if (PySequence_Fast_GET_SIZE(given.ptr()) != std::ssize(items_)) return false;
  for (std::size_t i = 0; i < items_.size(); ++i) {
    if (!items_[i].matches(PySequence_Fast_GET_ITEM(given.ptr(), i))) return false;
  }
  return true;
}

/// Such as `[3 x [300 x array], array]`.
std::string Structure::describe() const {
  if (is_leaf()) return is_none_ ? "None" : "array";
  std::vector<std::pair<std::string, int>> runs;
  for (const Structure& item : items_) {
    std::string text = item.describe();
    if (keys_.is_valid())
      text.insert(0, ": ").insert(0, nb::repr(keys_[&item - items_.data()]).c_str());
    if (runs.empty() || runs.back().first != text) runs.emplace_back(std::move(text), 0);
    ++runs.back().second;
  }
  std::string text;
  for (const auto& [item, count] : runs) {
    if (!text.empty()) text += ", ";
    if (count > 1) text += std::to_string(count) + " x ";
    text += item;
  }
  return keys_.is_valid() ? "{" + text + "}" : "[" + text + "]";
}

nb::object Structure::fill(std::span<const Tensor> leaves) const {
  if (is_leaf() && !is_none_) return nb::cast(leaves.front());
  std::vector<nb::object> objects;
  objects.reserve(leaves.size());
  for (const Tensor& leaf : leaves) objects.push_back(nb::cast(leaf));
  return fill(objects);
}

nb::object Structure::take_leaves(std::span<const nb::object>& leaves) const {
  if (is_none_) return nb::none();
  if (is_leaf()) {
    if (leaves.empty()) throw Error("a list of results changed while it was being read.");
    return std::exchange(leaves, leaves.subspan(1)).front();
  }
  nb::list items;
  for (const Structure& item : items_) items.append(item.take_leaves(leaves));
  if (!keys_.is_valid()) return make_(items);
  nb::dict named;
  for (std::size_t i = 0; i < items_.size(); ++i) named[keys_[i]] = items[i];
  return named;
}

}  // namespace fusewise::python
