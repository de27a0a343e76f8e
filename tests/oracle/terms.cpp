// Inputs, scalars, operations and casts.

#include "oracle/terms.hpp"

#include <algorithm>

namespace fusewise::oracle {
namespace {

Term make(TermData data) { return std::make_shared<const TermData>(std::move(data)); }

const Built& build(const Term& term, std::map<Term, Built>& known) {
  if (!known.contains(term)) {
    std::vector<Built> operands;
    operands.reserve(term->operands.size());
    for (const Term& operand : term->operands) operands.push_back(build(operand, known));
    known.emplace(term, term->build(operands));
  }
  return known.at(term);
}

Shape common_shape(const std::vector<Term>& terms) {
  Shape shape;
  for (const Term& term : terms) {
    while (shape.size() < term->shape.size()) shape = with_axis(shape, 0, 1);
    std::transform(term->shape.begin(), term->shape.end(), shape.end() - term->shape.size(),
                   shape.end() - term->shape.size(), [](auto a, auto b) { return a == 1 ? b : a; });
  }
  return shape;
}

Element element_at(const Term& term, const Dims& index) {
  return term->at(unbroadcast(index, term->shape));
}

/// An operand of a predicate: a tensor as it would be stored, and a scalar in the tensor's dtype.
/// An integer tensor and a float are compared as they are.
Number as_tested(const Rule& rule, const std::vector<Term>& operands, const Term& x,
                 const Element& element, DType common) {
  const bool is_exact = rule.is_comparison() && std::ranges::any_of(operands, [](const Term& y) {
                          return !y->is_weak && kind_of(y->dtype) <= Kind::integer;
                        });
  if (x->is_weak) return is_exact ? element.number : number_as(x, element, common);
  const Number stored = convert(element.number, x->dtype, x->dtype);
  if (is_exact) return stored;
  return x->is_untyped ? number_as(x, element, common)
                       : convert(stored, x->dtype, computed_as(common));
}

}  // namespace

Number number_as(const Term& term, const Element& element, DType dtype, CastOptions options) {
  const bool is_precise = term->is_untyped && part_of(dtype) == float64;
  return convert(is_precise ? element.precise : element.number, term->dtype, dtype, options);
}

bool is_untyped(DType dtype, const std::vector<Term>& operands) {
  const auto is_float = [](const Term& x) { return kind_of(x->dtype) >= Kind::floating; };
  const auto is_typed = [&](const Term& x) { return is_float(x) && !x->is_weak && !x->is_untyped; };
  return widened(dtype) != dtype && std::ranges::any_of(operands, is_float) &&
         std::ranges::none_of(operands, is_typed);
}

Expr as_expr(const Built& built) {
  return std::visit([](const auto& x) { return Expr(x); }, built);
}

Expr to_expr(const Term& term, std::map<Term, Built>& known) { return as_expr(build(term, known)); }

const Operation& operation_named(std::string_view name) {
  return *std::ranges::find(operations(), name, &Operation::name);
}

Bits stored_bits(const Term& term, const Dims& index, DType dtype) {
  const Element element = element_at(term, index);
  if (term->keeps_bits && dtype == term->dtype) return element.bits;
  return encode(number_as(term, element, dtype), dtype);
}

Term input(const std::string& name, const Placement& placement) {
  const auto at = [placement](const Dims& index) {
    const Bits bits = placement.read(*placement.buffer, index);
    return Element{decode(bits, placement.dtype), bits};
  };
  return make({.text = name,
               .dtype = placement.dtype,
               .shape = placement.shape,
               .at = at,
               .keeps_bits = true});
}

Term scalar(const Scalar& value) {
  return std::visit(
      [&]<class T>(T held) {
        const Number number{
            static_cast<Real>(value.as<std::conditional_t<std::integral<T>, T, double>>()),
            std::complex<double>(held).imag()};
        return make({.text = to_string(value),
                     .dtype = dtype_of<T>,
                     .shape = {},
                     .at = [number](const Dims&) { return Element{number}; },
                     .is_weak = true});
      },
      value.value());
}

Term weak(const Term& x) {
  return make({.text = call_text("weak", {x}),
               .dtype = x->dtype,
               .shape = {},
               .at = x->at,
               .operands = {x},
               .build = [](const auto& built) { return fusewise::weak(as_expr(built[0])); },
               .is_weak = true});
}

std::optional<DType> common_dtype(const Rule& rule, const std::vector<Term>& operands) {
  const auto values = std::span(operands).subspan(rule.result == Result::selected ? 1 : 0);
  DType common = bool_;
  for (const Term& a : values) {
    if (a->is_weak) continue;
    // Every pair must promote, so that the order of promotion does not matter.
    for (const Term& b : values) {
      if (!b->is_weak && !promote(a->dtype, b->dtype)) return std::nullopt;
    }
    common = promote(common, a->dtype).value();
  }
  for (const Term& a : values) {
    if (a->is_weak) common = promote_with_scalar(common, kind_of(a->dtype));
  }
  return rule.result == Result::floating ? floating(common) : common;
}

Term apply(const Rule& rule, const std::vector<Term>& operands) {
  const DType common = common_dtype(rule, operands).value();
  const DType result = rule.result == Result::boolean ? bool_ : common;
  const bool untyped = is_untyped(result, operands);
  const auto at = [&rule, operands, common, untyped](const Dims& index) {
    Operands numbers, precise;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Term& x = operands[i];
      const Element element = element_at(x, index);
      numbers[i] = rule.result == Result::boolean ? as_tested(rule, operands, x, element, common)
                                                  : number_as(x, element, computed_as(common));
      if (untyped) precise[i] = number_as(x, element, widened(common));
    }
    return Element{.number = rule.compute(numbers, computed_as(common)),
                   .precise = untyped ? rule.compute(precise, widened(common)) : Number{}};
  };
  const auto build = [&rule](const std::vector<Built>& built) {
    std::vector<Expr> exprs;
    std::ranges::transform(built, std::back_inserter(exprs), as_expr);
    return fusewise::apply(operation_named(rule.name), exprs);
  };
  return make({.text = call_text(rule.name, operands),
               .dtype = result,
               .shape = common_shape(operands),
               .at = at,
               .operands = operands,
               .build = build,
               .is_untyped = untyped});
}

Term astype(const Term& x, DType dtype, CastOptions options) {
  constexpr std::array roundings = {"nearest_even", "toward_zero", "up", "down", "nearest_away"};
  std::string target(to_string(dtype));
  if (options.rounding)
    target += std::string(", ") + roundings.at(static_cast<int>(*options.rounding));
  if (options.saturate) target += ", saturate";
  return make(
      {call_text("astype", {x}, target),
       dtype,
       x->shape,
       [=](const Dims& index) {
         Element element = x->at(index);
         if (dtype == bool_) element.number = convert(element.number, x->dtype, x->dtype);
         return Element{number_as(x, element, dtype, options)};
       },
       {x},
       [=](const auto& built) { return fusewise::astype(as_expr(built[0]), dtype, options); }});
}

Term bitcast(const Term& x, DType dtype) {
  const auto at = [=](const Dims& index) {
    const Bits bits = stored_bits(x, index, x->dtype);
    return Element{decode(bits, dtype), bits};
  };
  return make({call_text("bitcast", {x}, dtype),
               dtype,
               x->shape,
               at,
               {x},
               [=](const auto& built) { return fusewise::bitcast(as_expr(built[0]), dtype); },
               x->keeps_bits});
}

}  // namespace fusewise::oracle
