// The gradients of reductions and scans.

#include <fusewise/fills.hpp>
#include <fusewise/indexing.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/reductions.hpp>
#include <fusewise/scans.hpp>
#include <fusewise/views.hpp>

#include "autodiff/derivatives.hpp"
#include "autodiff/rules.hpp"

namespace fusewise::autodiff {
namespace {

using ops::Reducer;

constexpr SumOptions keep{.keepdims = true};

/// The product of all the other elements of a row.
Expr product_of_others(const Expr& x, const Expr& product, const Axes& axes) {
  const Expr is_zero = x == 0, zeros = sum(is_zero, axes, keep);
  // This is 0, but gives the second derivative where two elements are.
  const Expr other_zero = sum(where(is_zero, x, 0), axes, keep) - x;
  const Expr rest = prod(nonzero_or_one(x), axes, keep);
  return where(is_zero, where(zeros == 1, rest, where(zeros == 2, rest * other_zero, 0)),
               product / x);
}

/// Sums each element with those after it.
Expr suffix_sums(const Expr& x, std::int64_t axis) {
  return flip(cumulative_sum(flip(x, {axis}), axis), {axis});
}

// After a row's first zero nothing matters. At that zero, the products are those without it.
Expr of_running_product(const Backward& step, const Expr& x, const Expr& g, std::int64_t axis) {
  const Expr is_zero = x == 0, is_first_zero = is_zero & (cumulative_sum(is_zero, axis) == 1);
  const auto weighted = [&](const Expr& products) {
    return suffix_sums(step.guarded(g, g * conjugated(products)), axis);
  };
  const Expr sums = weighted(step.result());
  return where(is_first_zero, weighted(cumulative_prod(where(is_first_zero, 1, x), axis)),
               step.guarded(sums, sums / conjugated(nonzero_or_one(x))));
}

// Each result comes from the latest element that equals it.
Expr of_running_extreme(const Expr& x, const Expr& y, const Expr& g, std::int64_t axis) {
  const Expr source = cumulative_max(where(is_extreme(x, y), coordinate(x.shape(), axis), 0), axis);
  return put_along_axis(zeros_like(g), source, g, axis, {PutMode::drop, PutReduce::add});
}

// The sum of `g * exp(x - y)` over the later results, as logarithms so that nothing overflows.
Expr of_running_logsumexp(const Expr& x, const Expr& y, const Expr& g, std::int64_t axis) {
  const auto of_positive = [&](const Expr& weights) {
    const Expr terms = where((weights <= 0) | (y == -INFINITY), -INFINITY, log(weights) - y);
    const Expr total = flip(cumulative_logsumexp(flip(terms, {axis}), axis), {axis});
    return where(total == -INFINITY, 0, exp(x + total));
  };
  return of_positive(g) - of_positive(-g);
}

}  // namespace

void differentiate(Backward& step, const Node::Reduce& reduce) {
  if (reduce.reducer == Reducer::sum) return step.pass(0, step.compact_cotangent());
  const Axes axes = axis_list(reduce.axes);
  const Expr x = as_computed(step.input(0)), y = as_computed(step.result());
  const Expr g = as_computed(step.cotangent());
  if (reduce.reducer == Reducer::prod)
    return step.pass(0, step.guarded(g, g * conjugated(product_of_others(x, y, axes))));
  const Expr wins = is_extreme(x, y);
  const Expr ties = sum(wins, axes, {x.size() / y.size() > INT32_MAX ? int64 : int32, true});
  step.pass_masked(0, where(wins, g / astype(ties, g.dtype()), 0));
}

void differentiate(Backward& step, const Node::Scan& scan) {
  const auto axis = static_cast<std::int64_t>(scan.axis);
  if (scan.reducer == Reducer::sum) return step.pass(0, suffix_sums(step.cotangent(), axis));
  const Expr x = as_computed(step.input(0)), y = as_computed(step.result());
  const Expr g = as_computed(step.cotangent());
  if (scan.reducer == Reducer::prod) return step.pass(0, of_running_product(step, x, g, axis));
  if (scan.reducer == Reducer::logaddexp) return step.pass(0, of_running_logsumexp(x, y, g, axis));
  step.pass_masked(0, of_running_extreme(x, y, g, axis));
}

}  // namespace fusewise::autodiff
