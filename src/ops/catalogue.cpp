#include "ops/catalogue.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/fail.hpp"
#include "ops/definitions.hpp"

namespace fusewise::ops {
namespace {

Element to_element(Value value, DType dtype) { return {.dtype = dtype, .value = value}; }
Element to_element(Complex z, DType dtype) {
  return {.dtype = dtype, .value = z.real, .imag = z.imag};
}

/// Calls the overload of a definition that suits the operands.
template <class Overloads, Typing typing, unsigned kinds, std::size_t... index>
Element trace(std::span<const Element> operands, Attributes attributes) {
  if constexpr (takes_elements(typing)) {
    Element result = Overloads{}(operands[index]...);
    result.dtype = attributes.result;
    return result;
  } else {
    if constexpr ((kinds & dtypes::complexes) != 0) {
      if (is_complex(operands[0].dtype)) {
        return to_element(Overloads{}(Complex{operands[index].value, operands[index].imag}...),
                          attributes.result);
      }
    }
    return to_element(Overloads{}(operands[index].value...), attributes.result);
  }
}

template <Typing typing, unsigned kinds, class Overloads, std::size_t... index>
constexpr Row make_row(Overloads /*overloads*/, std::index_sequence<index...> /*operands*/,
                       const Operation& operation) {
  constexpr int exact_cost = 1;
  constexpr int inexact_cost = 24;
  // These are exact, but no processor has a quick instruction for them.
  const bool finds_remainder =
      operation.name == "floor_divide" || operation.name == "remainder" || operation.name == "fmod";
  return {operation,
          typing,
          kinds,
          {operation.name, operation.ulps == 0 && !finds_remainder ? exact_cost : inexact_cost,
           &trace<Overloads, typing, kinds, index...>}};
}

#define FUSEWISE_ROW(name, arity, default_value, typing, kinds, ulps, formula, ...) \
  make_row<Typing::typing, dtypes::kinds>(                                          \
      [](const auto&... operands) { return ops::name(operands...); },               \
      std::make_index_sequence<arity>(),                                            \
      {#name, formula, arity, {__VA_ARGS__}, default_value, ulps}),
#define FUSEWISE_UNARY(name, typing, kinds, ulps, formula, ...) \
  FUSEWISE_ROW(name, 1, std::nullopt, typing, kinds, ulps, formula, "x")
#define FUSEWISE_BINARY(name, a, b, typing, kinds, ulps, formula, ...) \
  FUSEWISE_ROW(name, 2, std::nullopt, typing, kinds, ulps, formula, #a, #b)
#define FUSEWISE_TERNARY(name, a, b, c, typing, kinds, ulps, formula, ...) \
  FUSEWISE_ROW(name, 3, std::nullopt, typing, kinds, ulps, formula, #a, #b, #c)
#define FUSEWISE_PARAMETRIC(name, parameter, default_value, typing, kinds, ulps, formula, ...) \
  FUSEWISE_ROW(name, 2, default_value, typing, kinds, ulps, formula, "x", #parameter)

constexpr auto rows = std::to_array<Row>({
#include <fusewise/operations.def>
});

constexpr auto public_rows = [] {
  std::array<Operation, rows.size()> operations;
  std::ranges::transform(rows, operations.begin(), &Row::operation);
  return operations;
}();

}  // namespace

const Row& row(Code code) { return rows[static_cast<std::size_t>(code)]; }

bool Row::takes(DType dtype) const {
  const Kind kind = traits(dtype).kind;
  const Kind computed = converts_to_float(typing) ? std::max(kind, Kind::floating) : kind;
  return (kinds & dtypes::bit(computed)) != 0;
}

}  // namespace fusewise::ops

namespace fusewise {

std::span<const Operation> operations() { return ops::public_rows; }

bool supports(std::string_view operation, DType dtype) {
  for (const ops::Row& row : ops::rows) {
    if (row.operation.name == operation) return row.takes(dtype);
  }
  fail<ValueError>("supports: there is no operation named '{}'. operations() lists them.",
                   operation);
}

}  // namespace fusewise
