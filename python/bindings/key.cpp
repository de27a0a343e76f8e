#include "key.hpp"

#include <numeric>

#include "foreign.hpp"

namespace fusewise::python {
namespace {

enum class Role : std::uint8_t { integer, slice, new_axis, ellipsis, indices, mask };

/// One item of a key.
struct Item {
  Role role;
  nb::object object;
  /// How many axes of the array it takes.
  std::size_t axes = 1;
  /// Whether it is a NumPy array that we have made, which is still to be checked and moved.
  bool is_on_host = false;
};

Item array_item(nb::object array, bool is_on_host) {
  const bool is_mask = load<DType>(array.attr("dtype")) == bool_;
  const auto rank = nb::cast<std::size_t>(array.attr("ndim"));
  // As in PyTorch, a 0-d index counts as its number, and so gives a view that can be written to.
  const ExprObject* own = instance<ExprObject>(array);
  const bool is_integer = kind_of(load<DType>(array.attr("dtype"))) == Kind::integer;
  if (rank == 0 && !is_mask && (own == nullptr || (is_integer && !detail::is_traced(own->expr()))))
    return {Role::integer, array};
  return {is_mask ? Role::mask : Role::indices, std::move(array), is_mask ? rank : 1, is_on_host};
}

Item classify(nb::handle given) {
  PyObject* const raw = given.ptr();
  nb::object object = nb::borrow(given);
  if (PyLong_CheckExact(raw)) return {Role::integer, std::move(object)};
  if (PySlice_Check(raw)) return {Role::slice, std::move(object)};
  if (given.is_none()) return {Role::new_axis, {}, 0};
  if (given.is(Py_Ellipsis)) return {Role::ellipsis, {}, 0};
  if (instance<ExprObject>(given)) return array_item(std::move(object), false);
  if (Body::captures(given)) return classify(Body::stand_in(given));
  const Library* library = Library::of(given);
  if (library && !library->is_numpy()) return array_item(nb::cast(load<Tensor>(given)), false);
  if (!library && !PyBool_Check(raw) && PyIndex_Check(raw))
    return {Role::integer, std::move(object)};
  static constinit Imported copy_index("fusewise._creation", "copy_index");
  return array_item(copy_index(given), true);
}

Slice load_slice(nb::handle object) {
  // An absent bound comes back as the extreme that clamps to the same end.
  Py_ssize_t start = 0;
  Py_ssize_t stop = 0;
  Py_ssize_t step = 0;
  if (PySlice_Unpack(object.ptr(), &start, &stop, &step) != 0) throw nb::python_error();
  return {start, stop, step};
}

std::int64_t load_position(nb::handle object, const Shape& shape, std::size_t axis) {
  const Py_ssize_t position = PyNumber_AsSsize_t(object.ptr(), PyExc_IndexError);
  if (position == -1 && PyErr_Occurred()) throw nb::python_error();
  if (position < -shape[axis] || position >= shape[axis]) {
    throw IndexError("index: " + std::to_string(position) + " is out of range for axis " +
                     std::to_string(axis) + " of shape " + to_string(shape) + ".");
  }
  return position;
}

Expr load_array(const Item& item, std::int64_t extent, std::optional<Device> device) {
  static constinit Imported from_list("fusewise._creation", "indices_from_list");
  const bool is_mask = item.role == Role::mask;
  // A mask without axes takes the new axis that is made for it.
  const auto with_axes = [&](const Expr& x) {
    return is_mask && x.ndim() == 0 ? expand_dims(x) : x;
  };
  return with_axes(
      load<Expr>(item.is_on_host ? from_list(item.object, device, extent) : item.object));
}

}  // namespace

Key::Key(nb::handle key, Shape shape, std::optional<Device> device) {
  std::vector<Item> items;
  if (PyTuple_Check(key.ptr())) {
    items.reserve(nb::len(key));
    for (const nb::handle item : nb::borrow<nb::tuple>(key)) items.push_back(classify(item));
  } else {
    items.push_back(classify(key));
  }
  std::size_t taken = 0;
  for (const Item& item : items) {
    taken += item.axes;
    if (item.role == Role::ellipsis && std::exchange(has_ellipsis_, true))
      throw IndexError("index: there can be only one `...`.");
  }
  if (taken > shape.size()) {
    throw IndexError("index: " + std::to_string(taken) + " indices are too many for shape " +
                     to_string(shape) + ".");
  }

  steps_.reserve(items.size());
  std::size_t source = 0, runs = 0;
  std::int64_t axis = 0;
  for (bool is_in_run = false; const Item& item : items) {
    // Beside an array, an integer counts as one.
    const bool is_array = item.role == Role::integer || item.role >= Role::indices;
    runs += is_array && !is_in_run ? 1 : 0;
    is_in_run = is_array;
    switch (item.role) {
      case Role::integer:
        steps_.push_back({axis, load_position(item.object, shape, source)});
        break;
      case Role::slice:
        steps_.push_back({axis++, load_slice(item.object)});
        break;
      case Role::new_axis:
        steps_.push_back({axis++, NewAxis()});
        break;
      case Role::ellipsis:
        source += shape.size() - taken;
        axis += static_cast<std::int64_t>(shape.size() - taken);
        break;
      case Role::indices:
      case Role::mask:
        if (item.axes == 0) steps_.push_back({axis, NewAxis()});
        for (std::size_t i = 0; i < std::max<std::size_t>(item.axes, 1); ++i)
          axes_.push_back(axis++);
        arrays_.push_back(load_array(item, item.axes == 0 ? 1 : shape[source], device));
        has_mask_ = has_mask_ || item.role == Role::mask;
        break;
    }
    source += item.axes;
  }
  are_apart_ = runs > 1 && !arrays_.empty();
}

template <class T>
T Key::view(T x) const {
  for (const auto& [axis, action] : steps_) {
    if (const auto* position = std::get_if<std::int64_t>(&action)) {
      x = select(x, axis, *position);
    } else if (const auto* range = std::get_if<Slice>(&action)) {
      x = slice(x, axis, *range);
    } else {
      x = expand_dims(x, axis);
    }
  }
  if (!are_apart_) return x;
  Axes first = axes_;
  std::iota(first.begin(), first.end(), 0);
  return moveaxis(x, axes_, first);
}

template Tensor Key::view(Tensor) const;
template Expr Key::view(Expr) const;

}  // namespace fusewise::python
