#include "bindings.hpp"

namespace fusewise::python {
namespace {

using MaybeAxis = std::optional<std::int64_t>;

void bind_totals(nb::module_& module, const char* name,
                 Expr (*scan)(const Expr&, MaybeAxis, const CumulativeOptions&), const char* doc) {
  const auto call = [scan](const Expr& x, MaybeAxis axis, std::optional<DType> dtype,
                           bool include_initial) {
    return scan(x, axis, {dtype, include_initial});
  };
  module.def(name, call, "x"_a, "axis"_a = nb::none(), nb::kw_only(), "dtype"_a = nb::none(),
             "include_initial"_a = false, doc);
}

}  // namespace

void bind_scans(nb::module_& module) {
  bind_totals(module, "cumulative_sum", &cumulative_sum,
              "The running sum along `axis`, which only a vector may leave out.\n\n"
              "The dtypes are those of `sum`. With `include_initial`, the axis starts with a 0. A "
              "sum's bits do not depend on the elements after it, or on the device.");
  bind_totals(module, "cumulative_prod", &cumulative_prod,
              "The running product, with the order and the dtypes of `cumulative_sum`.");
  module.def("cumulative_max", &cumulative_max, "x"_a, "axis"_a = nb::none(),
             "The greatest element so far along `axis`, or NaN from the first NaN on.");
  module.def("cumulative_min", &cumulative_min, "x"_a, "axis"_a = nb::none(),
             "The least element so far along `axis`, or NaN from the first NaN on.");
  module.def("cumulative_logsumexp", &cumulative_logsumexp, "x"_a, "axis"_a = nb::none(),
             "log(cumulative_sum(exp(x))) along `axis`, without overflow.");
}

}  // namespace fusewise::python
