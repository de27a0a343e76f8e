// Turns a row of the catalogue and its operands into a node.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/fail.hpp"
#include "core/scalar_bits.hpp"
#include "graph/comparisons.hpp"
#include "graph/promotion.hpp"
#include "ops/catalogue.hpp"
#include "ops/powers.hpp"

namespace fusewise {
namespace {

using ops::Code;
using ops::Typing;

bool is_weak(const Expr& x) { return node_of(x).is_weak; }

[[noreturn]] void refuse_dtype(const ops::Row& row, DType dtype) {
  std::vector<std::string_view> names;
  for (const DType other : all_dtypes()) {
    if (row.takes(other)) names.push_back(to_string(other));
  }
  fail<TypeError>("{}: does not take {}. It takes {}. Convert with astype.", row.operation.name,
                  to_string(dtype), fmt::join(names, ", "));
}

void check_condition(const ops::Row& row, const Expr& condition) {
  if (condition.dtype() == bool_) return;
  fail<TypeError>("{}: the condition is {}, not bool. Compare it with 0.", row.operation.name,
                  to_string(condition.dtype()));
}

DType common_dtype(const ops::Row& row, std::span<const Expr> operands) {
  const DType promoted = promote(row.operation.name, operands);
  if (!row.takes(promoted)) refuse_dtype(row, promoted);
  return converts_to_float(row.typing) ? to_floating(promoted) : promoted;
}

/// A host exponent of 1, 2 or 3 multiplies. `pow` is defined to give the same bits.
std::optional<Expr> as_product(const Expr& x, const Expr& exponent, DType common) {
  const Scalar* scalar = node_of(exponent).as<Scalar>();
  if (scalar == nullptr || read_dtype(x.dtype()) != common) return std::nullopt;
  const auto count = scalar->as<std::complex<double>>();
  if (count == 1.0) return +x;
  if (count == 2.0) return x * x;
  if (count == 3.0) return x * x * x;
  return std::nullopt;
}

/// An operand of a predicate, or of a `rounded` operation, as a tensor would hold it. `read` is
/// what the kernel converts it to.
Expr as_stored(const Expr& x, DType common, DType& read) {
  // Where a scalar must be rounded to 16 bits, the host does it once.
  if (is_weak(x)) return is_half(common) ? astype(x, common) : x;
  if (!is_half(x.dtype()) || read == x.dtype()) return x;
  if (read != float32) return astype(x, x.dtype());
  read = x.dtype();
  return x;
}

Expr apply_row(Code code, std::vector<Expr>&& operands) {
  const ops::Row& row = ops::row(code);
  const std::string_view name = row.operation.name;
  const std::size_t first = row.typing == Typing::selection ? 1 : 0;
  if (first == 1) check_condition(row, operands[0]);
  DType common = common_dtype(row, std::span(operands).subspan(first));
  // A choice between two numbers is a fill, and must not widen the formula that it goes into.
  if (first == 1 && !is_weak(operands[0]) && is_weak(operands[1]) && is_weak(operands[2])) {
    common = fill_dtype(common);
  }
  if (code == Code::pow) {
    if (std::optional<Expr> product = as_product(operands[0], operands[1], common)) return *product;
  }

  if (code >= Code::equal && code <= Code::greater_equal) {
    if (auto exact = exactly_comparable(operands[0], operands[1]))
      return apply_row(code, std::move(*exact));
  }
  if (code >= Code::less && code <= Code::greater_equal) {
    // `a > b` is the opposite of `a <= b`, and `a >= b` of `a < b`.
    const bool is_less = code == Code::less || code == Code::greater_equal;
    if (auto wide = without_rounding(operands[0], operands[1], is_less))
      return apply_row(code, std::move(*wide));
  }

  const DType computed = traits(common).compute;
  Node::Compute compute{&row.definition};
  std::fill_n(&compute.operand_dtypes[first], operands.size() - first,
              row.typing == Typing::rounded ? common : computed);
  if (code == Code::pow && traits(common).kind == Kind::floating) {
    if (const Scalar* exponent = node_of(operands[1]).as<Scalar>())
      ops::specialize_power(compute, exponent->as<double>());
  }

  if (row.typing == Typing::predicate || row.typing == Typing::rounded) {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      operands[i] = as_stored(operands[i], common, compute.operand_dtypes[i]);
    }
  }
  for (const Expr& operand : operands) {
    const Scalar* scalar = node_of(operand).as<Scalar>();
    if (scalar != nullptr && traits(common).kind == Kind::integer)
      check_fits(name, *scalar, common);
  }

  const DType result = row.typing == Typing::predicate ? bool_
                       : gives_real(row.typing)        ? real_dtype(common)
                                                       : common;
  const Node::Flags flags{.is_weak = std::ranges::all_of(operands, is_weak)};
  return compute_node(compute, result, std::move(operands), flags);
}

/// A 0-d parameter, such as a slope, does not change the result's dtype.
Expr as_parameter(const Expr& x) { return x.ndim() == 0 ? weak(x) : x; }

template <class... Operands>
Expr apply_code(ops::Code code, const Operands&... operands) {
  std::vector<Expr> list;
  list.reserve(sizeof...(operands));
  (list.emplace_back(operands), ...);
  return apply_row(code, std::move(list));
}

}  // namespace

Expr apply(const Operation& operation, std::span<const Expr> operands) {
  const std::span<const Operation> all = operations();
  const auto found = std::ranges::find(all, operation.name, &Operation::name);
  if (found == all.end()) fail<ValueError>("apply: there is no operation '{}'.", operation.name);
  const auto code = static_cast<ops::Code>(found - all.begin());
  if (found->default_parameter && !operands.empty() && operands.size() <= 2) {
    return apply_code(code, operands[0],
                      operands.size() == 1 ? *found->default_parameter : as_parameter(operands[1]));
  }
  if (operands.size() != found->arity) {
    fail<TypeError>("{}: takes {} operands, not {}.", found->name, found->arity, operands.size());
  }
  return apply_row(code, {operands.begin(), operands.end()});
}

#define FUSEWISE_UNARY(name, ...) \
  Expr name(const Expr& x) { return apply_code(ops::Code::name, x); }
#define FUSEWISE_BINARY(name, a, b, ...) \
  Expr name(const Expr& a, const Expr& b) { return apply_code(ops::Code::name, a, b); }
#define FUSEWISE_TERNARY(name, a, b, c, ...)               \
  Expr name(const Expr& a, const Expr& b, const Expr& c) { \
    return apply_code(ops::Code::name, a, b, c);           \
  }
#define FUSEWISE_PARAMETRIC(name, parameter, ...)                   \
  Expr name(const Expr& x, const Expr& parameter) {                 \
    return apply_code(ops::Code::name, x, as_parameter(parameter)); \
  }
#include <fusewise/operations.def>

}  // namespace fusewise
