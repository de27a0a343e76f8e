// Planning should cost the same for each step of an expression, however many steps it has.

#include <fmt/core.h>

#include <ctime>
#include <limits>

#include "parts.hpp"

namespace fusewise::bench {
namespace {

using Exprs = std::vector<Expr>;
using Inputs = std::span<const Tensor>;

/// A kind of expression. It takes one step for each of `inputs`, which are small and square.
struct Growth {
  std::string_view name;
  Exprs (*build)(Inputs inputs);
};

template <auto step>
Exprs chain(Inputs inputs) {
  Expr y = inputs[0];
  for (const Tensor& x : inputs) y = step(y, x);
  return {y};
}

template <auto step>
Exprs each(Inputs inputs) {
  Exprs results;
  for (const Tensor& x : inputs) results.push_back(step(x));
  return results;
}

template <auto step>
Exprs stacked(Inputs inputs) {
  return {stack(each<step>(inputs)) * 2};
}

constexpr auto growths = std::to_array<Growth>({
    {"`y + 1`", chain<[](const Expr& y, const Expr&) { return y + 1; }>},
    {"`y + x[i]`", chain<[](const Expr& y, const Expr& x) { return y + x; }>},
    {"`y.T + 1`", chain<[](const Expr& y, const Expr&) { return matrix_transpose(y) + 1; }>},
    {"`y - max(y, -1)`",
     chain<[](const Expr& y, const Expr&) { return y - max(y, -1, {.keepdims = true}); }>},
    {"`tanh(y @ x[i])`", chain<[](const Expr& y, const Expr& x) { return tanh(matmul(y, x)); }>},
    {"Outputs `x[i] + 1`", each<[](const Expr& x) { return x + 1; }>},
    {"A stack of `x[i] + 1`", stacked<[](const Expr& x) { return x + 1; }>},
    {"A stack of `softmax(x[i])`", stacked<[](const Expr& x) { return softmax(x); }>},
});

/// The least of a few calls, the first of which compiles.
double microseconds_per_step(const Growth& growth, Inputs inputs) {
  std::clock_t least = std::numeric_limits<std::clock_t>::max();
  for (int call = 0; call < 3; ++call) {
    Exprs exprs = growth.build(inputs);
    // It costs nothing, but makes each call miss the plan cache.
    exprs.push_back(zeros({0, call}));
    const std::clock_t start = std::clock();
    eval(exprs);
    least = std::min(least, std::clock() - start);
  }
  return 1e6 * static_cast<double>(least) / CLOCKS_PER_SEC / static_cast<double>(inputs.size());
}

}  // namespace

void report_planning() {
  constexpr std::array<std::size_t, 3> counts{1000, 10'000, 100'000};
  std::vector<Tensor> inputs;
  inputs.reserve(counts.back());
  for (std::size_t seed = 0; seed < counts.back(); ++seed) {
    inputs.push_back(eval(random::uniform({20, 20}, {.seed = seed})));
  }

  fmt::print(
      "\nOne eval of many steps on 20x20 CPU tensors, in us of processor time a step.\n\n"
      "| Step                       |   1,000 |  10,000 | 100,000 |\n"
      "|----------------------------|--------:|--------:|--------:|\n");
  for (const Growth& growth : growths) {
    fmt::print("| {:26} |", growth.name);
    for (const std::size_t count : counts) {
      fmt::print(" {:7.2f} |", microseconds_per_step(growth, Inputs(inputs).first(count)));
    }
    fmt::print("\n");
  }
}

}  // namespace fusewise::bench
