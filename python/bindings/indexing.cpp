// Indexed reads and writes.

#include "execute.hpp"
#include "listed.hpp"

namespace fusewise::python {
namespace {

/// Absent if the mode takes any index, or if the axis is bad, which the call will say.
template <class Mode>
std::optional<std::int64_t> extent_to_check(const Expr& x, std::optional<std::int64_t> axis,
                                            Mode mode) {
  const auto rank = static_cast<std::int64_t>(x.ndim());
  if (mode != Mode::raise || (axis && (*axis < -rank || *axis >= rank))) return std::nullopt;
  return axis ? x.shape()[(*axis + rank) % rank] : x.size();
}

template <class Axis>
auto reading(Expr (*function)(const Expr&, const Expr&, Axis, TakeOptions)) {
  return [function](const Expr& x, Listed indices, Axis axis, TakeMode mode) {
    const Expr positions = indices.on(x.device(), extent_to_check(x, axis, mode));
    return function(x, positions, axis, {indices.is_list() ? TakeMode::fill : mode});
  };
}

template <class Axis>
auto writing(Expr (*function)(const Expr&, const Expr&, const Expr&, Axis, PutOptions)) {
  return [function](const Expr& x, Listed indices, const Expr& values, Axis axis, PutMode mode,
                    const std::optional<PutReduce>& reduce) {
    const Expr positions = indices.on(device_of(x, {&values, 1}), extent_to_check(x, axis, mode));
    return function(x, positions, values, axis, {indices.is_list() ? PutMode::drop : mode, reduce});
  };
}

}  // namespace

void bind_indexing(nb::module_& module) {
  nb::enum_<TakeMode>(module, "TakeMode", "What `take` does with an index that is out of range.",
                      nb::is_str())
      .str_value("raise_", TakeMode::raise, "raise")
      .str_value("fill", TakeMode::fill, "fill");
  nb::enum_<PutMode>(module, "PutMode", "What `put` does with an index that is out of range.",
                     nb::is_str())
      .str_value("raise_", PutMode::raise, "raise")
      .str_value("drop", PutMode::drop, "drop");
  nb::enum_<PutReduce>(module, "PutReduce", "How `put` combines the values for one place.",
                       nb::is_str())
      .str_value("add", PutReduce::add, "add")
      .str_value("max", PutReduce::max, "max")
      .str_value("min", PutReduce::min, "min");

  module.def("take", reading(&take), "x"_a, "indices"_a, "axis"_a = nb::none(),
             "mode"_a = TakeMode::raise,
             "The slices of `x` at `indices`, whose axes replace `axis`.\n\n"
             "Without an axis, `x` is flattened. A negative index counts from the end. One that is "
             "out of range is an IndexError, or with mode='fill' gives zeros.");
  module.def(
      "take_along_axis", reading(&take_along_axis), "x"_a, "indices"_a, "axis"_a = -1,
      "mode"_a = TakeMode::raise,
      "At each position of `indices`, the element of `x` that it names along `axis`.\n\n"
      "The two have one rank, and broadcast outside that axis. The rules are those of `take`.");
  module.def(
      "put", writing(&put), "x"_a, "indices"_a, "values"_a, "axis"_a = nb::none(),
      "mode"_a = PutMode::raise, "reduce"_a = nb::none(),
      "`x`, with `values` in the places that `take` would read.\n\n"
      "This is an expression, and changes nothing by itself. Evaluated with `out=x`, it "
      "writes only those places. Of equal indices the last wins, unless `reduce` is 'add', 'max' "
      "or 'min', which combines them all with what is there. An index that is out of range "
      "is an IndexError, or with mode='drop' is skipped.");
  module.def("put_along_axis", writing(&put_along_axis), "x"_a, "indices"_a, "values"_a,
             "axis"_a = -1, "mode"_a = PutMode::raise, "reduce"_a = nb::none(),
             "`x`, with `values` in the places that `take_along_axis` would read.\n\n"
             "Outside `axis`, `indices` broadcasts to `x`. The rules are those of `put`.");
  module.def(
      "bincount",
      [](Listed numbers, std::optional<Listed> weights, std::optional<std::int64_t> length,
         std::int64_t minlength) {
        BincountOptions options{.length = length, .minlength = minlength};
        std::optional<Expr> indices;
        if (weights) {
          std::tie(indices, options.weights) = on_one_device(numbers, *weights);
        } else {
          indices = numbers.on({});
        }
        return execute(device_of({&*indices, 1}), {}, [&] { return bincount(*indices, options); });
      },
      "indices"_a, "weights"_a = nb::none(), "length"_a = nb::none(), nb::kw_only(),
      "minlength"_a = 0,
      "How often each number from 0 to `length - 1` occurs in a vector, or the sum of its "
      "weights.\n\n"
      "By default `length` is the greatest number plus 1, which is evaluated at once. It is at "
      "least `minlength`.");
  module.def(
      "take_at",
      [](const Expr& x, const std::vector<Expr>& indices, std::int64_t axis) {
        return execute(device_of(x, indices), {}, [&] { return take_at(x, indices, axis); });
      },
      "x"_a, "indices"_a, "axis"_a = 0,
      "`x[:, i, j]`, with `axis` slices before the arrays and masks in `indices`.");
  module.def(
      "put_at",
      [](const Expr& x, const std::vector<Expr>& indices, const Expr& values, std::int64_t axis) {
        return execute(device_of(x, indices), {}, [&] { return put_at(x, indices, values, axis); });
      },
      "x"_a, "indices"_a, "values"_a, "axis"_a = 0,
      "`x`, with `values` in the places that `take_at` would read. It changes nothing by itself.");
}

}  // namespace fusewise::python
