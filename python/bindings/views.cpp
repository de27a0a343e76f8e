// Indexing, views and joins.

#include <nanobind/stl/pair.h>

#include <numeric>

#include "execute.hpp"

namespace fusewise::python {
namespace {

Slice load_slice(nb::handle object) {
  // An absent bound comes back as the extreme that clamps to the same end.
  Py_ssize_t start = 0;
  Py_ssize_t stop = 0;
  Py_ssize_t step = 0;
  if (PySlice_Unpack(object.ptr(), &start, &stop, &step) != 0) throw nb::python_error();
  return {start, stop, step};
}

std::int64_t load_position(nb::handle object, const Shape& shape, std::size_t axis) {
  const bool has_axes = is_array(object) && nb::cast<int>(object.attr("ndim")) != 0;
  if (PyBool_Check(object.ptr()) || !PyIndex_Check(object.ptr()) || has_axes) {
    throw IndexError(std::string("index: only integers, slices, None and ... are indices, not ") +
                     nb::inst_name(object).c_str() + ". To choose by a mask, use `where`.");
  }
  const Py_ssize_t position = PyNumber_AsSsize_t(object.ptr(), PyExc_IndexError);
  if (position == -1 && PyErr_Occurred()) throw nb::python_error();
  if (position < -shape[axis] || position >= shape[axis]) {
    throw IndexError("index: " + std::to_string(position) + " is out of range for axis " +
                     std::to_string(axis) + " of shape " + to_string(shape) + ".");
  }
  return position;
}

/// NumPy's basic indexing.
template <class T>
T subscript(T x, nb::handle key) {
  const nb::tuple items =
      PyTuple_Check(key.ptr()) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  std::size_t indexed_axes = 0;
  std::size_t ellipses = 0;
  for (const nb::handle item : items) {
    if (!item.is_none()) ++(item.is(Py_Ellipsis) ? ellipses : indexed_axes);
  }
  if (ellipses > 1) throw IndexError("index: there can be only one `...`.");
  if (indexed_axes > x.ndim()) {
    throw IndexError("index: " + std::to_string(indexed_axes) + " indices are too many for shape " +
                     to_string(x.shape()) + ".");
  }
  const auto skipped_axes = static_cast<std::int64_t>(x.ndim() - indexed_axes);

  const Shape shape = x.shape();
  std::int64_t axis = 0;
  for (const nb::handle item : items) {
    if (item.is(Py_Ellipsis)) {
      axis += skipped_axes;
    } else if (item.is_none()) {
      x = expand_dims(x, axis++);
    } else if (PySlice_Check(item.ptr())) {
      x = slice(x, axis++, load_slice(item));
    } else {
      const std::size_t original_axis = shape.size() - (x.ndim() - axis);
      x = select(x, axis, load_position(item, shape, original_axis));
    }
  }
  return x;
}

void assign(const TensorObject& self, nb::handle key, Expr value) {
  const Tensor target = subscript(self.tensor, key);
  // As in NumPy, the value may have extra leading axes of extent 1.
  while (value.ndim() > target.ndim() && value.shape()[0] == 1) value = squeeze(value, {0});
  evaluate(value, target);
}

Axes all_axes(std::size_t rank) {
  Axes axes = Axes::filled(rank, 0);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

template <class T>
T reverse_axes(const T& x) {
  Axes axes = all_axes(x.ndim());
  std::ranges::reverse(axes);
  return permute_dims(x, axes);
}

Expr reshaped(const Expr& x, const Shape& shape) { return reshape(x, shape); }
Tensor reshaped(const Tensor& x, const Shape& shape) {
  return execute(x.device(), {}, [&] { return reshape(x, shape); });
}

template <class T, class Class>
void bind_views_of(nb::module_& module, Class& type) {
  // An overload set shows its documentation once.
  const auto doc = [](const char* text) { return std::same_as<T, Tensor> ? text : ""; };
  module.def(
      "flip",
      [](const T& x, const std::optional<Axes>& axes) {
        return flip(x, axes.value_or(all_axes(x.ndim())));
      },
      "x"_a, "axis"_a = nb::none(), doc("Reverses the given axes, or all of them."));
  module.def("permute_dims", &permute_dims<T>, "x"_a, "axes"_a,
             doc("Axis `i` of the result is axis `axes[i]` of `x`."));
  module.def("matrix_transpose", &matrix_transpose<T>, "x"_a, doc("Swaps the last two axes."));
  module.def("broadcast_to", &broadcast_to<T>, "x"_a, "shape"_a,
             doc("Repeats `x` to fill `shape`, without a copy."));
  module.def("reshape", nb::overload_cast<const T&, const Shape&>(&reshaped), "x"_a, "shape"_a,
             doc("One extent may be -1. A tensor whose strides cannot express it is copied."));
  module.def("squeeze", &squeeze<T>, "x"_a, "axis"_a, doc("Drops axes of extent 1."));
  module.def("expand_dims", &expand_dims<T>, "x"_a, "axis"_a = 0,
             doc("Inserts an axis of extent 1."));
  module.def("diagonal", &diagonal<T>, "x"_a, "offset"_a = 0, "axis1"_a = -2, "axis2"_a = -1,
             doc("Replaces two axes with a last one that runs along their diagonal, `offset` above "
                 "the main one."));

  type.def("__getitem__", &subscript<T>, "key"_a.none());
  type.def_prop_ro("T", &reverse_axes<T>, "With the axes in reverse order.");
  type.def_prop_ro("mT", &matrix_transpose<T>, "With the last two axes swapped.");
  type.def(
      "reshape",
      [](const T& self, const nb::args& shape) {
        return reshaped(self, load<Shape>(shape.size() == 1 ? shape[0] : nb::handle(shape)));
      },
      "The same as `fusewise.reshape`, with the extents as one argument or several.");
  type.def("__iter__", [](nb::handle self) {
    const nb::dict builtins = nb::builtins();
    const nb::object rows = builtins["range"](nb::len(self));
    return nb::typed<nb::iterator, T>(nb::iter(builtins["map"](self.attr("__getitem__"), rows)));
  });
}

void bind_joins(nb::module_& module) {
  module.def("concat", &concat, "arrays"_a, "axis"_a = 0,
             "Joins along an existing axis. The parts promote to one dtype.");
  module.def("stack", &stack, "arrays"_a, "axis"_a = 0, "Joins along a new axis.");
  module.def(
      "pad", &pad, "x"_a, "pad_width"_a, "value"_a = false,
      "Surrounds `x` with the scalar `value`. `pad_width` holds (before, after) for each axis.");
  module.def(
      "roll",
      [](const Expr& x, const Dims& shift, const std::optional<Axes>& axis) {
        const Axes axes = axis.value_or(Axes{});
        const bool shared = shift.size() == 1 && axis;
        return roll(x, shared ? Dims::filled(axes.size(), shift[0]) : shift, axes);
      },
      "x"_a, "shift"_a, "axis"_a = nb::none(),
      "Moves elements along axes; those that leave one end enter at the other. With no axis, it "
      "moves them in row-major order.");
}

}  // namespace

void bind_views(nb::module_& module, ExprClass& exprs, TensorClass& tensors) {
  bind_views_of<Tensor>(module, tensors);
  bind_views_of<Expr>(module, exprs);
  tensors.def("__setitem__", &assign, "key"_a.none(), "value"_a);
  bind_joins(module);
}

}  // namespace fusewise::python
