// allclose, compare, and the report that compare gives.

#include "execute.hpp"

namespace fusewise::python {
namespace {

template <class Result>
void define(nb::module_& module, const char* name,
            Result (*function)(const Expr&, const Expr&, const CompareOptions&), const char* doc) {
  const auto call = [function](const Expr& actual, const Expr& expected, double rtol, double atol,
                               bool equal_nan, std::optional<Stream> stream) {
    return execute(device_of(std::array{actual, expected}), stream,
                   [&] { return function(actual, expected, {rtol, atol, equal_nan}); });
  };
  const CompareOptions defaults;
  module.def(name, call, "actual"_a, "expected"_a, "rtol"_a = defaults.rtol,
             "atol"_a = defaults.atol, "equal_nan"_a = defaults.equal_nan, nb::kw_only(),
             "stream"_a = nb::none(), doc);
}

}  // namespace

void bind_compare(nb::module_& module) {
  nb::class_<WorstError>(module, "WorstError", "The greatest error of one kind.")
      .def_ro("error", &WorstError::error, "Infinite if unequal elements are not both finite.")
      .def_ro("index", &WorstError::index, "Of the first element that has it.")
      .def("__repr__", [](const WorstError& self) {
        return nb::str("WorstError(error={}, index={})").format(self.error, to_string(self.index));
      });
  nb::class_<Comparison>(module, "Comparison", "What `compare` found. True if all are close.")
      .def_ro("size", &Comparison::size, "The number of elements.")
      .def_ro("different", &Comparison::different, "How many are unequal.")
      .def_ro("not_close", &Comparison::not_close, "How many of those are not close.")
      .def_ro("absolute", &Comparison::absolute)
      .def_ro("relative", &Comparison::relative)
      .def_ro("ulps", &Comparison::ulps, "In spacings of `actual`'s dtype at the expected value.")
      .def("__bool__", [](const Comparison& self) { return static_cast<bool>(self); })
      .def("__repr__", [](const Comparison& self) { return to_string(self); });

  define(module, "allclose", &allclose,
         "Whether all elements are equal, or finite and within `atol + rtol * abs(expected)`.\n\n"
         "The operands broadcast. It computes on their device, and waits.");
  define(module, "compare", &compare,
         "How many elements differ, the worst absolute, relative and ulp errors, and where.\n\n"
         "It takes the arguments of `allclose`.");
}

}  // namespace fusewise::python
