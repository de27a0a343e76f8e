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
  const bool has_axes =
      (is_array(object) || instance<ExprObject>(object)) && nb::cast<int>(object.attr("ndim")) != 0;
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
T subscript(const T& whole, nb::handle key) {
  T x = whole;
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

  const Shape& shape = whole.shape();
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

bool has_ellipsis(nb::handle key) {
  if (!PyTuple_Check(key.ptr())) return key.is(Py_Ellipsis);
  for (const nb::handle item : key) {
    if (item.is(Py_Ellipsis)) return true;
  }
  return false;
}

void assign_item(ExprObject& self, nb::handle key, Operand operand) {
  detail::Variable& whole = self.variable;
  detail::Variable target = whole.tensor()
                                ? detail::Variable(subscript(*whole.tensor(), key))
                                : whole.view([&](const Expr& x) { return subscript(x, key); });
  Expr value = load<Expr>(operand.object);
  // As in NumPy, the value may have extra leading axes of extent 1.
  while (value.ndim() > target.shape().size() && value.shape()[0] == 1) value = squeeze(value, {0});
  assign(target, value, operand.object);
}

Tensor view(const Tensor& x, const auto& make_view) { return make_view(x); }

/// A view of an expression object shares its elements, so that assignments reach both.
Typed<Expr> view(Operand x, const auto& make_view) {
  auto* const own = instance<ExprObject>(x.object);
  if (!own) return nb::cast(make_view(load<Expr>(x.object)));
  own->review();
  return make_expr_object(own->variable.view(make_view));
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

template <class T>
T flip_axes(const T& x, const std::optional<Axes>& axes) {
  return flip(x, axes.value_or(all_axes(x.ndim())));
}

/// The axes count in the result.
template <class T>
T expand_axes(const T& x, const Axes& axes) {
  if (axes.size() == 1) return expand_dims(x, axes[0]);
  Axes first;
  T expanded = x;
  for (; first.size() < axes.size(); expanded = expand_dims(expanded, 0))
    first.push_back(std::ssize(first));
  return moveaxis(expanded, first, axes);
}

template <class T>
T reshaped(const T& x, const Shape& shape) {
  if constexpr (std::same_as<T, Tensor>)
    return execute(x.device(), {}, [&] { return reshape(x, shape); });
  return reshape(x, shape);
}

template <class T>
T reshaped_to_arguments(const T& x, const nb::args& shape) {
  return reshaped(x, load<Shape>(shape.size() == 1 ? shape[0] : nb::handle(shape)));
}

[[noreturn]] void refuse_copy(const Shape& from, const Shape& to) {
  throw ValueError("reshape: this view of shape " + to_string(from) + " needs a copy for shape " +
                   to_string(to) + ", and copy is False.");
}

/// The standard's `copy`: true always makes one, and false refuses to.
Tensor reshape_or_copy(const Tensor& x, const Shape& shape, std::optional<bool> copy) {
  if (copy == true) return execute(x.device(), {}, [&] { return reshape(eval(x), shape); });
  Tensor result = reshaped(x, shape);
  if (copy == false && !detail::have_one_storage(x, result)) refuse_copy(x.shape(), shape);
  return result;
}

Typed<Expr> reshape_or_copy(Operand x, const Shape& shape, std::optional<bool> copy) {
  if (copy == true) return nb::cast(reshape(load<Expr>(x.object), shape));
  Typed<Expr> result = view(x, [&](const Expr& source) { return reshape(source, shape); });
  const auto* own = instance<ExprObject>(x.object);
  if (copy == false && own && !own->variable.shares_with(instance<ExprObject>(result)->variable))
    refuse_copy(own->variable.shape(), shape);
  return result;
}

/// `T` is `Tensor` or `Operand`, and `Result` what their views are.
template <class T, class Result, class Class>
void bind_views_of(nb::module_& module, Class& type) {
  // An overload set shows its documentation once.
  const auto doc = [](const char* text) { return std::same_as<T, Tensor> ? text : ""; };
  // Makes a binding of a function whose first operand may be a tensor or an expression.
  const auto viewing = []<class... Rest>(Result (*function)(const Result&, Rest...)) {
    return [function](const T& x, Rest... rest) {
      return view(x, [&](const Result& source) { return function(source, rest...); });
    };
  };
  module.def("flip", viewing(&flip_axes<Result>), "x"_a, "axis"_a = nb::none(),
             doc("Reverses the given axes, or all of them."));
  module.def("permute_dims", viewing(&permute_dims<Result>), "x"_a, "axes"_a,
             doc("Axis `i` of the result is axis `axes[i]` of `x`."));
  module.def("matrix_transpose", viewing(&matrix_transpose<Result>), "x"_a,
             doc("Swaps the last two axes."));
  module.def("broadcast_to", viewing(&broadcast_to<Result>), "x"_a, "shape"_a,
             doc("Repeats `x` to fill `shape`, without a copy."));
  module.def(
      "reshape",
      [](const T& x, const Shape& shape, std::optional<bool> copy) {
        return reshape_or_copy(x, shape, copy);
      },
      "x"_a, "shape"_a, nb::kw_only(), "copy"_a = nb::none(),
      doc("One extent may be -1. A tensor whose strides cannot express it is copied, unless `copy` "
          "is False. With True, the result never shares the elements of `x`."));
  module.def("moveaxis", viewing(&moveaxis<Result>), "x"_a, "source"_a, "destination"_a,
             doc("Moves axis `source[i]` to `destination[i]`. The others keep their order."));
  module.def("squeeze", viewing(&squeeze<Result>), "x"_a, "axis"_a, doc("Drops axes of extent 1."));
  module.def("expand_dims", viewing(&expand_axes<Result>), "x"_a, "axis"_a = 0,
             doc("Inserts axes of extent 1, at these positions of the result."));
  module.def("diagonal", viewing(&diagonal<Result>), "x"_a, "offset"_a = 0, "axis1"_a = -2,
             "axis2"_a = -1,
             doc("Replaces two axes with a last one that runs along their diagonal, `offset` above "
                 "the main one."));
  module.def("main_diagonal", viewing(&main_diagonal<Result>), "x"_a,
             doc("A view of the elements whose indices are all equal."));

  const auto index = [view_of = viewing(&subscript<Result>)](
                         nb::pointer_and_handle<ExprObject> self, nb::handle key) {
    nb::object part = nb::cast(view_of(load<T>(self.h), key));
    const ExprObject& made = *instance<ExprObject>(part);
    const bool is_copy =
        made.variable.shape().empty() && Body::gives_scalars(*self.p) && !has_ellipsis(key);
    return Typed<Result>(is_copy ? nb::cast(made.expr()) : std::move(part));
  };
  type.def("__getitem__", index, "key"_a.none());
  type.def_prop_ro("T", viewing(&reverse_axes<Result>), "With the axes in reverse order.");
  type.def_prop_ro("mT", viewing(&matrix_transpose<Result>), "With the last two axes swapped.");
  type.def("reshape", viewing(&reshaped_to_arguments<Result>),
           "The same as `fusewise.reshape`, with the extents as one argument or several.");
  type.def("__iter__", [](nb::handle self) {
    const nb::dict builtins = nb::builtins();
    const nb::object rows = builtins["range"](nb::len(self));
    return nb::typed<nb::iterator, Result>(
        nb::iter(builtins["map"](self.attr("__getitem__"), rows)));
  });
}

void bind_joins(nb::module_& module) {
  module.def(
      "concat",
      [](std::vector<Expr> parts, std::optional<std::int64_t> axis) {
        for (Expr& part : parts) part = axis ? part : reshape(part, {part.size()});
        return concat(parts, axis.value_or(0));
      },
      "arrays"_a, "axis"_a.none() = 0,
      "Joins along an existing axis, or with None the flattened parts. They promote to one dtype.");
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
  bind_views_of<Tensor, Tensor>(module, tensors);
  bind_views_of<Operand, Expr>(module, exprs);
  exprs.def("__setitem__", &assign_item, "key"_a.none(), "value"_a);
  bind_joins(module);
}

}  // namespace fusewise::python
