// Functions that are written over views and joins. Those that are views themselves are in
// views.cpp.

#include "execute.hpp"
#include "listed.hpp"

namespace fusewise::python {

void bind_manipulation(nb::module_& module) {
  nb::enum_<GridIndexing>(module, "GridIndexing", "Whether `meshgrid` swaps its first two axes.",
                          nb::is_str())
      .str_value("xy", GridIndexing::xy, "xy")
      .str_value("ij", GridIndexing::ij, "ij");

  module.def(
      "broadcast_shapes",
      [](const nb::args& shapes) { return broadcast_shapes(load<std::vector<Shape>>(shapes)); },
      "shapes"_a, "The shape that all broadcast to.");
  module.def(
      "meshgrid",
      [](const nb::args& arrays, GridIndexing indexing) {
        return meshgrid(load<std::vector<Expr>>(arrays), indexing);
      },
      "arrays"_a, "indexing"_a = GridIndexing::xy,
      "Each vector, repeated along an axis for each of the others.\n\n"
      "With 'xy' the first two axes are swapped, so that the first vector runs along a row.");
  module.def("tile", &tile, "x"_a, "repetitions"_a, "Repeats all of `x` along each axis.");
  module.def(
      "repeat",
      [](const Expr& x, Listed repeats, std::optional<std::int64_t> axis) -> Typed<Expr> {
        const nb::handle given = repeats.object;
        if (Converter<Scalar>::accepts(given) && PyIndex_Check(given.ptr()))
          return nb::cast(repeat(x, load<Dims>(given)[0], axis));
        const std::array operands{x, repeats.on(x.device())};
        return nb::cast(
            execute(device_of(operands), {}, [&] { return repeat(x, operands[1], axis); }));
      },
      "x"_a, "repeats"_a, "axis"_a = nb::none(),
      "Repeats each slice along `axis`. Without an axis, `x` is flattened.\n\n"
      "Given an array with a count for each slice, it evaluates at once, and raises inside a fused "
      "function.");
  module.def(
      "diff",
      [](const Expr& x, std::int64_t axis, std::int64_t n, const std::optional<Expr>& prepend,
         const std::optional<Expr>& append) { return diff(x, axis, {n, prepend, append}); },
      "x"_a, nb::kw_only(), "axis"_a = -1, "n"_a = 1, "prepend"_a = nb::none(),
      "append"_a = nb::none(),
      "Each slice along `axis` minus the one before it, `n` times over.\n\n"
      "`prepend` and `append` are joined to the ends of `x` first. For bool, it says whether the "
      "slices differ.");
}

}  // namespace fusewise::python
