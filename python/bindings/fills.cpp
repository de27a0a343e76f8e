// Fills, and the functions behind fusewise/random.py.

#include "bindings.hpp"

namespace fusewise::python {
namespace {

using In = const Expr&;
using MaybeDType = std::optional<DType>;
using MaybeDevice = std::optional<Device>;

/// Binds `function(leading..., FillOptions)` with the options as keywords.
template <class... Leading, class... Names>
void define(nb::module_& module, const char* name,
            std::type_identity_t<Expr (*)(Leading..., const FillOptions&)> function,
            const char* doc, const Names&... names) {
  const auto call = [function](Leading... leading, MaybeDType dtype, MaybeDevice device) {
    return function(leading..., {dtype, device});
  };
  module.def(name, call, names..., nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
             doc);
}

void bind_constants(nb::module_& module) {
  define<const Shape&, In>(module, "full", &full, "An expression with one value everywhere.",
                           "shape"_a, "fill_value"_a);
  define<const Shape&>(module, "zeros", &zeros, "An expression of zeros, float32 by default.",
                       "shape"_a);
  define<const Shape&>(module, "ones", &ones, "An expression of ones, float32 by default.",
                       "shape"_a);
  define<In, In>(module, "full_like", &full_like, "`full` with the shape, dtype and device of `x`.",
                 "x"_a, "fill_value"_a);
  define<In>(module, "zeros_like", &zeros_like, "`zeros` with the shape, dtype and device of `x`.",
             "x"_a);
  define<In>(module, "ones_like", &ones_like, "`ones` with the shape, dtype and device of `x`.",
             "x"_a);
}

/// A shape depends on it, so an array is read at once.
Scalar number_in(Operand x) {
  if (const auto* own = instance<ExprObject>(x.object); own && detail::is_traced(own->expr())) {
    throw TypeError(
        "arange: the shape of the result depends on the data, so a traced value cannot be a bound. "
        "Use sequential or linspace.");
  }
  return load<Scalar>(Converter<Scalar>::accepts(x.object) ? nb::borrow(x.object)
                                                           : x.object.attr("item")());
}

void bind_sequences(nb::module_& module) {
  nb::enum_<Fastest>(module, "Fastest", "The order in which `sequential` counts elements.",
                     nb::is_str())
      .str_value("last_index", Fastest::last_index, "last_index")
      .str_value("first_index", Fastest::first_index, "first_index");

  define<Operand, std::optional<Operand>, Operand>(
      module, "arange",
      [](Operand start, std::optional<Operand> stop, Operand step, const FillOptions& options) {
        return arange(stop ? number_in(start) : 0, number_in(stop.value_or(start)), number_in(step),
                      options);
      },
      "`start + i * step`, for as long as that is short of `stop`. One argument is the stop.",
      "start"_a, "stop"_a = nb::none(), "step"_a = 1);
  module.def(
      "linspace",
      [](In start, In stop, std::int64_t count, MaybeDType dtype, MaybeDevice device,
         bool endpoint) { return linspace(start, stop, count, {dtype, device, endpoint}); },
      "start"_a, "stop"_a, "num"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
      "endpoint"_a = true,
      "`num` evenly spaced values. With `endpoint`, the last is exactly `stop`.");
  define<const Shape&, std::int64_t>(module, "coordinate", &coordinate,
                                     "Each element's position along `axis`.", "shape"_a, "axis"_a);
  define<const Shape&, In, const std::vector<Expr>&>(
      module, "linear_fill", &linear_fill,
      "`start + i * steps[0] + j * steps[1] + ...` at index (i, j, ...).", "shape"_a, "start"_a,
      "steps"_a);
  define<const Shape&, In, In, Fastest>(module, "sequential", &sequential,
                                        "`start + n * step` for the element that is counted `n`th.",
                                        "shape"_a, "start"_a = 0, "step"_a = 1,
                                        "fastest"_a = Fastest::last_index);
}

void bind_diagonals(nb::module_& module) {
  define<std::int64_t>(
      module, "identity",
      [](std::int64_t n, const FillOptions& options) { return identity({n, n}, options); },
      "The identity matrix with `n` rows.", "n"_a);
  define<const Shape&>(module, "identity", &identity,
                       "1 where all of an element's indices are equal, and 0 elsewhere.",
                       "shape"_a);
  module.def(
      "eye",
      [](std::int64_t rows, std::optional<std::int64_t> columns, const Typed<int>& k,
         MaybeDType dtype, MaybeDevice device) {
        // An offset beyond 64 bits is clamped, and misses the matrix all the same.
        const Py_ssize_t offset = PyNumber_AsSsize_t(k.ptr(), nullptr);
        if (offset == -1 && PyErr_Occurred()) throw nb::python_error();
        return eye(rows, columns, offset, {dtype, device});
      },
      "n_rows"_a, "n_cols"_a = nb::none(), "k"_a = 0, nb::kw_only(), "dtype"_a = nb::none(),
      "device"_a = nb::none(), "A matrix with 1 on the diagonal that is `k` above the main one.");
  define<const Shape&, In, In>(module, "diagonal_fill", &diagonal_fill,
                               "One value on the main diagonal and another elsewhere.", "shape"_a,
                               "on_diagonal"_a, "elsewhere"_a);
  module.def("with_diagonal", &with_diagonal, "x"_a, "value"_a,
             "`x` with a scalar in place of its main diagonal.");
  module.def("with_off_diagonal", &with_off_diagonal, "x"_a, "value"_a,
             "`x` with a scalar in place of all but its main diagonal.");
  module.def("tril", &tril, "x"_a, "k"_a = 0, "`x` with zeros above its `k`th diagonal.");
  module.def("triu", &triu, "x"_a, "k"_a = 0, "`x` with zeros below its `k`th diagonal.");
}

/// Binds `function(first, Options{fields...})` with the fields as positional arguments.
template <class... Fields, class First, class Options>
void define_random(nb::module_& module, const char* name, Expr (*function)(First, const Options&)) {
  module.def(name,
             [function](First first, Fields... fields) { return function(first, {fields...}); });
}

}  // namespace

void bind_fills(nb::module_& module) {
  bind_constants(module);
  bind_sequences(module);
  bind_diagonals(module);

  using Bits = std::optional<int>;
  define_random<In, In, In, In, DType, MaybeDevice, Bits>(module, "_uniform", &random::uniform);
  define_random<In, In, In, In, DType, MaybeDevice, Bits>(module, "_normal", &random::normal);
  define_random<In, In, In, In, bool, DType, MaybeDevice>(module, "_integers", &random::integers);
  define_random<In, In, In, DType, MaybeDevice>(module, "_bernoulli", &random::bernoulli);
  define_random<In, In, In>(module, "_dropout", &random::dropout);
}

}  // namespace fusewise::python
