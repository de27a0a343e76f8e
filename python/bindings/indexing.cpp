// Indexed reads and writes.

#include "bindings.hpp"

namespace fusewise::python {
namespace {

/// An `indices` argument: any operand, or Python integers in lists, which have no device yet.
struct Indices {
  nb::handle object;

  static bool is_list(nb::handle given) {
    return is_list_or_tuple(given) || PyRange_Check(given.ptr());
  }

  /// Lists are copied to `device`.
  Expr on(std::optional<Device> device) const {
    if (!is_list(object)) return load<Expr>(object);
    static const nb::handle asarray = package_attribute("fusewise", "asarray");
    const Tensor listed = load<Tensor>(asarray(object, "device"_a = device));
    // NumPy makes floats of an empty list.
    return listed.size() == 0 ? astype(listed, int64) : Expr(listed);
  }
};

}  // namespace

template <>
struct Converter<Indices> {
  static constexpr auto name =
      Converter<Expr>::name + nb::detail::const_name(" | collections.abc.Sequence[object]");
  static bool accepts(nb::handle object) noexcept {
    return Indices::is_list(object) || Converter<Expr>::accepts(object);
  }
  static Indices load(nb::handle object) { return {object}; }
};

namespace {

template <class Axis>
auto reading(Expr (*function)(const Expr&, const Expr&, Axis)) {
  return [function](const Expr& x, Indices indices, Axis axis) {
    return function(x, indices.on(x.device()), axis);
  };
}

template <class Axis>
auto writing(Expr (*function)(const Expr&, const Expr&, const Expr&, Axis)) {
  return [function](const Expr& x, Indices indices, const Expr& values, Axis axis) {
    return function(x, indices.on(x.device() ? x.device() : values.device()), values, axis);
  };
}

}  // namespace

void bind_indexing(nb::module_& module) {
  module.def("take", reading(&take), "x"_a, "indices"_a, "axis"_a = nb::none(),
             "The slices of `x` at `indices`, whose axes replace `axis`.\n\n"
             "Without an axis, `x` is flattened. A negative index counts from the end, and one "
             "that is out of range gives zeros.");
  module.def("take_along_axis", reading(&take_along_axis), "x"_a, "indices"_a, "axis"_a = -1,
             "At each position of `indices`, the element of `x` that it names along `axis`.\n\n"
             "The two have one rank, and broadcast outside that axis. A negative index counts from "
             "the end, and one that is out of range gives zero.");
  module.def("put", writing(&put), "x"_a, "indices"_a, "values"_a, "axis"_a = nb::none(),
             "`x`, with `values` in the places that `take` would read.\n\n"
             "This is an expression, and changes nothing by itself. Evaluated with `out=x`, it "
             "writes only those places. Of equal indices the last wins, and one that is out of "
             "range is skipped.");
  module.def("put_along_axis", writing(&put_along_axis), "x"_a, "indices"_a, "values"_a,
             "axis"_a = -1,
             "`x`, with `values` in the places that `take_along_axis` would read.\n\n"
             "Outside `axis`, `indices` broadcasts to `x`. The rules are those of `put`.");
}

}  // namespace fusewise::python
