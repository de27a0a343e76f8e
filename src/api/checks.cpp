#include "api/checks.hpp"

#include "api/trace.hpp"
#include "core/fault.hpp"
#include "graph/build.hpp"
#include "ops/checks.hpp"

namespace fusewise {

bool check_scalars(ScalarCheck check) {
  const auto is_on_host = [](const Expr& x) { return node_of(x).is_host_scalar(); };
  const auto is_literal = [](const Expr& x) { return node_of(x).as<Scalar>() != nullptr; };
  if (!std::ranges::all_of(check.scalars, is_on_host)) return false;
  if (Trace* trace = Trace::current();
      trace != nullptr && !std::ranges::all_of(check.scalars, is_literal)) {
    trace->checks.push_back(std::move(check));
    return true;
  }
  std::vector<Scalar> values;
  values.reserve(check.scalars.size());
  for (const Expr& x : check.scalars) {
    values.push_back(is_literal(x) ? *node_of(x).as<Scalar>() : eval(x).item());
  }
  check.check(values);
  return true;
}

Expr checked_indices(const Expr& indices, std::int64_t extent, bool may_be_negative) {
  return compute_node({&ops::check_index_definition,
                       may_be_negative ? 0 : ops::from_start_only,
                       {int64, int64, uint64}},
                      int64, {indices, extent});
}

Expr checked_lengths(const Expr& lengths, std::int64_t keys) {
  const auto check = [=](std::span<const Scalar> values) {
    const auto length = values[0].as<std::int64_t>();
    if (length < 0 || length > keys) Fault{length, Fault::bad_length(keys)}.raise();
  };
  if (check_scalars({{lengths}, check})) return lengths;
  return compute_node({&ops::check_length_definition, 0, {int64, int64, uint64}}, int64,
                      {lengths, keys});
}

Expr checked_parameter(const Expr& parameter, const Expr& is_valid) {
  const DType dtype = traits(parameter.dtype()).compute;
  return compute_node({&ops::check_parameter_definition, 0, {dtype, bool_, uint64}}, dtype,
                      {parameter, is_valid});
}

}  // namespace fusewise
