// Functions whose shape depends on the data, and `isin`.

#include "execute.hpp"
#include "listed.hpp"

namespace fusewise::python {
namespace {

/// `parts` lists the members of its result, for the named tuple `type` of fusewise/_typing.py.
template <class Result>
void bind_unique(nb::module_& module, const std::string& name, Result (*function)(const Expr&),
                 const char* type, const char* doc, auto... parts) {
  const std::string signature =
      "def " + name + "(x: fusewise._typing.Operand) -> fusewise._typing." + type;
  module.def(
      name.c_str(),
      [=](const Expr& x) {
        const Result result = execute(device_of({&x, 1}), {}, [&] { return function(x); });
        return nb::module_::import_("fusewise._typing").attr(type)(result.*parts...);
      },
      "x"_a, nb::sig(signature.c_str()), doc);
}

}  // namespace

void bind_sets(nb::module_& module) {
  module.def(
      "nonzero",
      [](const Expr& x) { return execute(device_of({&x, 1}), {}, [&] { return nonzero(x); }); },
      "x"_a,
      "For each axis, the int64 indices of the nonzero elements, in row-major order.\n\n"
      "It evaluates at once, and raises inside a fused function.");
  module.def(
      "unique_values",
      [](const Expr& x) {
        return execute(device_of({&x, 1}), {}, [&] { return unique_values(x); });
      },
      "x"_a,
      "The distinct elements, in ascending order. -0 equals +0, and each NaN is distinct.\n\n"
      "It evaluates at once, and raises inside a fused function.");
  bind_unique(module, "unique_counts", &unique_counts, "UniqueCounts",
              "`unique_values`, and how often each occurs.", &UniqueCounts::values,
              &UniqueCounts::counts);
  bind_unique(module, "unique_inverse", &unique_inverse, "UniqueInverse",
              "`unique_values`, and for each element of `x` its place among them.",
              &UniqueInverse::values, &UniqueInverse::inverse_indices);
  bind_unique(module, "unique_all", &unique_all, "UniqueAll",
              "`unique_values`, where each first occurs in the flattened `x`, the inverse indices "
              "and the counts.",
              &UniqueAll::values, &UniqueAll::indices, &UniqueAll::inverse_indices,
              &UniqueAll::counts);
  module.def(
      "isin",
      [](Listed first, Listed second, bool invert) {
        const auto [x, candidates] = on_one_device(first, second);
        return isin(x, candidates, {invert});
      },
      "x1"_a, "x2"_a, nb::kw_only(), "invert"_a = false,
      "For each element of `x1`, whether some element of `x2` equals it.");
}

}  // namespace fusewise::python
