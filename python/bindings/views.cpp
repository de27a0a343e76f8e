// Views and joins.

#include <numeric>

#include "execute.hpp"

namespace fusewise::python {
namespace {

Tensor view(const Tensor& x, const auto& make_view) { return make_view(x); }

/// A view of an expression object shares its elements, so that assignments reach both.
Typed<Expr> view(Operand x, const auto& make_view) {
  auto* const own = instance<ExprObject>(Body::stand_in(x.object));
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

/// NumPy's spellings, in which one number may stand for a pair, and one pair for all.
PadWidths load_widths(nb::handle object) {
  const auto load_pair = [](nb::handle item) {
    const Dims widths = load<Dims>(item);
    if (widths.empty() || widths.size() > 2)
      throw ValueError("pad: the widths " + to_string(widths) + " are not (before, after).");
    return PadWidths::Pair(widths[0], widths.back());
  };
  if (!PySequence_Check(object.ptr()) ||
      (nb::len(object) != 0 && !PySequence_Check(nb::object(object[0]).ptr())))
    return {load_pair(object)};
  std::vector<PadWidths::Pair> pairs;
  for (const nb::handle item : object) pairs.push_back(load_pair(item));
  return pairs;
}

template <class T>
void bind_sliding_window(nb::module_& module, const char* doc) {
  module.def(
      "sliding_window",
      [](const T& x, const Shape& window_shape, const std::optional<Axes>& axis, const Dims& step,
         const Dims& dilation) { return sliding_window(x, window_shape, {axis, step, dilation}); },
      "x"_a, "window_shape"_a, "axis"_a = nb::none(), "step"_a = 1, "dilation"_a = 1, doc);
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
  nb::enum_<PadMode>(module, "PadMode", "What `pad` puts around an array.", nb::is_str())
      .str_value("constant", PadMode::constant, "constant")
      .str_value("edge", PadMode::edge, "edge")
      .str_value("reflect", PadMode::reflect, "reflect")
      .str_value("wrap", PadMode::wrap, "wrap");
  module.def(
      "pad",
      [](const Expr& x, nb::handle widths, const std::optional<Expr>& value, PadMode mode) {
        return pad(x, load_widths(widths), PadOptions{value, mode});
      },
      "x"_a, "pad_width"_a, "value"_a = nb::none(), "mode"_a = PadMode::constant,
      "Surrounds `x` with the scalar `value`, by default 0, or with its own elements: mode is "
      "'edge', 'reflect' or 'wrap'.\n\n`pad_width` is one width for every side, one (before, "
      "after) for every axis, or such a pair for each axis.");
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
  bind_sliding_window<Tensor>(
      module,
      "A read-only view of each window that fits in `x`, with the window's own axes last.\n\n"
      "`window_shape` has a size for each of `axis`, by default all. `step` is the distance "
      "between windows, and `dilation` that between the elements of one.");
  bind_sliding_window<Expr>(module, "");
  bind_joins(module);
}

}  // namespace fusewise::python
