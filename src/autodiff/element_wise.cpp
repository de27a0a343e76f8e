// The gradients of the catalogue, and of the other element-wise nodes that a formula can hold.

#include <fusewise/operations.hpp>
#include <fusewise/views.hpp>
#include <unordered_map>

#include "api/reductions.hpp"
#include "autodiff/backpropagate.hpp"
#include "autodiff/derivatives.hpp"
#include "autodiff/rules.hpp"
#include "core/fail.hpp"
#include "ops/casts.hpp"
#include "ops/catalogue.hpp"
#include "ops/checks.hpp"
#include "ops/exponential.hpp"
#include "ops/indexing.hpp"
#include "ops/powers.hpp"
#include "ops/random.hpp"
#include "ops/rescaling.hpp"
#include "ops/shared_divisors.hpp"
#include "ops/small_powers.hpp"

namespace fusewise::autodiff {
namespace {

using ops::Code;
using Operands = std::span<const Expr>;

/// The gradient by operand `i`. For complex numbers, `g` and the result are conjugates of
/// gradients, which makes a holomorphic function's rule the real one.
using Rule = std::optional<Expr> (*)(std::size_t i, Operands operands, const Expr& y,
                                     const Expr& g);

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define FUSEWISE_RULE(a, b, c, da, db, dc)                                                    \
  [](std::size_t i, Operands operands, [[maybe_unused]] const Expr& y,                        \
     [[maybe_unused]] const Expr& g) -> std::optional<Expr> {                                 \
    [[maybe_unused]] const Expr &a = operands[0], &b = operands[operands.size() > 1 ? 1 : 0], \
                                &c = operands.back();                                         \
    if (i == 0) return da;                                                                    \
    if (i == 1) return db;                                                                    \
    return dc;                                                                                \
  }
// NOLINTEND(bugprone-macro-parentheses)
#define FUSEWISE_ENTRY(name, ...) {&ops::row(Code::name).definition, FUSEWISE_RULE(__VA_ARGS__)},
#define FUSEWISE_UNARY(name, typing, kinds, ulps, formula, dx) \
  FUSEWISE_ENTRY(name, x, second, third, dx, zero, zero)
#define FUSEWISE_BINARY(name, a, b, typing, kinds, ulps, formula, da, db) \
  FUSEWISE_ENTRY(name, a, b, third, da, db, zero)
#define FUSEWISE_TERNARY(name, a, b, c, typing, kinds, ulps, formula, da, db, dc) \
  FUSEWISE_ENTRY(name, a, b, c, da, db, dc)
#define FUSEWISE_PARAMETRIC(name, parameter, default_value, typing, kinds, ulps, formula, dx, dp) \
  FUSEWISE_ENTRY(name, x, parameter, third, dx, dp, zero)

using Table = std::unordered_map<const ops::Definition*, Rule>;

Table make_table() {
  Table table{
#include <fusewise/operations.def>
  };
  const auto of = [&](Code code) { return table.at(&ops::row(code).definition); };
  const Rule from_parts = FUSEWISE_RULE(a, b, c, real(g), -imag(g), zero);
  table.insert({
      {&ops::astype_definition, of(Code::positive)},
      {&ops::decay_definition, of(Code::exp)},
      {&ops::general_pow_definition, of(Code::pow)},
      {&ops::small_power_definition, of(Code::pow)},
      {&ops::shared_divide_definition, of(Code::divide)},
      {&ops::choose_definition, of(Code::where)},
      {&ops::where_rarely_definition, of(Code::where)},
      {&ops::if_needed_definition, of(Code::where)},
      {&ops::complex_definition, from_parts},
      {&ops::complex_from_parts_definition, from_parts},
      {&ops::check_parameter_definition, FUSEWISE_RULE(a, b, c, g, zero, zero)},
      {&ops::rescale_definition, FUSEWISE_RULE(a, b, c, zero, zero, zero)},
      {&ops::deviation_definition, FUSEWISE_RULE(x, centre, scale, g * scale, -g * scale, zero)},
      {&ops::scaled_eps_definition, FUSEWISE_RULE(eps, scale, c, g * scale * scale, zero, zero)},
      // A product of 0 still varies with its factor, unless the rest of it is not finite.
      {&ops::unless_zero_definition,
       FUSEWISE_RULE(factor, product, c, zero, where((factor == 0) & isnan(product), 0, g), zero)},
  });
  return table;
}

bool selects(const Node& node) {
  return node.applies(ops::row(Code::where).definition) || node.applies(ops::choose_definition) ||
         node.applies(ops::where_rarely_definition) || node.applies(ops::unless_zero_definition);
}

/// Whether `term` is `g` times something that could be NaN.
bool needs_guard(const Expr& term, const Expr& g) {
  const auto is_harmless = [&](const Expr& x) {
    return &node_of(x) == &node_of(g) || node_of(x).as<Scalar>() != nullptr || x.dtype() == bool_;
  };
  return !is_harmless(term) && !std::ranges::all_of(node_of(term).inputs, is_harmless);
}

/// Between complex numbers and their parts, a bitcast keeps the values. Others have no gradient.
void differentiate_bitcast(Backward& step) {
  const DType from = step.input(0).dtype(), to = step.result().dtype();
  if (from == to) return step.pass(0, step.cotangent());
  if (real_dtype(from) == real_dtype(to)) step.pass(0, bitcast(step.cotangent(), from));
}

}  // namespace

void differentiate(Backward& step, const Node::Bitcast& /*bitcast*/) {
  differentiate_bitcast(step);
}

void differentiate(Backward& step, const Node::Compute& compute) {
  static const Table table = make_table();
  if (compute.definition == &ops::bitcast_definition) return differentiate_bitcast(step);
  const auto rule = table.find(compute.definition);
  if (rule == table.end()) fail<Error>("grad: '{}' has no gradient.", compute.definition->name);

  // The operands as the operation reads them. A host scalar stays one, and costs a kernel nothing.
  std::vector<Expr> operands;
  for (const Expr& x : step.node().inputs) {
    const DType read = traits(compute.operand_dtypes[operands.size()]).compute;
    operands.push_back(x.dtype() == read || node_of(x).is_weak ? x : promote_to(x, read));
  }
  const Expr y = as_computed(step.result()), g = conjugated(step.compact_cotangent());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!step.wants(i)) continue;
    const std::optional<Expr> term = rule->second(i, operands, y, g);
    if (!term) continue;
    Expr part = conjugated(needs_guard(*term, g) ? step.guarded(g, *term) : *term);
    // Where the operand repeats, so must its gradient, to be summed.
    if (operands[i].shape() != y.shape()) part = broadcast_to(part, y.shape());
    selects(step.node()) ? step.pass_masked(i, part) : step.pass(i, part);
  }
}

}  // namespace fusewise::autodiff
