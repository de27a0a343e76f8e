// Sorts, selections and searches.

#include <nanobind/stl/pair.h>

#include "listed.hpp"

namespace fusewise::python {
namespace {

auto sorting(Expr (*function)(const Expr&, std::int64_t, SortOptions)) {
  return [function](const Expr& x, std::int64_t axis, bool descending, bool /*stable*/) {
    return function(x, axis, {descending});
  };
}

}  // namespace

void bind_sorting(nb::module_& module) {
  nb::enum_<SearchSide>(module, "SearchSide", "Where `searchsorted` puts a value among its equals.",
                        nb::is_str())
      .str_value("left", SearchSide::left, "left")
      .str_value("right", SearchSide::right, "right");

  module.def("sort", sorting(&sort), "x"_a, "axis"_a = -1, nb::kw_only(), "descending"_a = false,
             "stable"_a = true,
             "The elements of `x` in order along `axis`.\n\n"
             "-0 equals +0, and NaN is above every number. Equal elements stay in the order that "
             "they were in, whatever `descending` and `stable` are.");
  module.def("argsort", sorting(&argsort), "x"_a, "axis"_a = -1, nb::kw_only(),
             "descending"_a = false, "stable"_a = true,
             "The positions along `axis` that the elements of `sort` come from, as int64.\n\n"
             "Evaluated together with that `sort`, it shares its work.");
  module.def(
      "top_k",
      [](const Expr& x, std::int64_t k, std::int64_t axis, bool largest) {
        const auto [values, indices] = top_k(x, k, axis, {largest});
        return std::pair(values, indices);
      },
      "x"_a, "k"_a, "axis"_a = -1, "largest"_a = true,
      "The `k` largest or smallest elements along `axis`, in order, and their positions.\n\n"
      "These are the first results of `sort` and `argsort`, so NaN counts as largest, and of equal "
      "elements the earliest are taken.");
  module.def(
      "searchsorted",
      [](Listed first, Listed second, SearchSide side, std::optional<Listed> sorter,
         std::int64_t axis) {
        const auto [sorted, values] = on_one_device(first, second);
        SearchOptions options{.side = side, .axis = axis};
        if (sorter) options.sorter = sorter->on(sorted.device());
        return searchsorted(sorted, values, options);
      },
      "x1"_a, "x2"_a, "side"_a = SearchSide::left, "sorter"_a = nb::none(), nb::kw_only(),
      "axis"_a = -1,
      "For each element of `x2`, the position at which it would keep `x1` ascending.\n\n"
      "The order is that of `sort`. If `x1` is not sorted, pass its `argsort` as `sorter`. If it "
      "has several axes, `x2` has as many, and the two broadcast outside `axis`.");
}

}  // namespace fusewise::python
