#include <fmt/core.h>

#include "measure.hpp"
#include "parts.hpp"

namespace fusewise::bench {
namespace {

Expr formula(const Expr& a, const Expr& b) { return relu(1.5 * a + 0.5 * b); }

void report_row(Device device) {
  const Tensor a = noise({1024}, float32, device), b = noise({1024}, float32, device);
  std::vector<float> expected = a.to_vector<float>();
  std::ranges::transform(expected, b.to_vector<float>(), expected.begin(),
                         [](float x, float y) { return std::max(1.5F * x + 0.5F * y, 0.0F); });

  Tensor out = a;
  const auto microseconds = [&](const std::function<void()>& call) {
    out = noise(a.shape(), float32, device);
    const double seconds = seconds_per_call(call, device);
    require_close("a small call", out, from_vector(expected));
    return seconds * 1e6;
  };
  const Plan plan = prepare(formula, a, b);
  fmt::print("| {:6} | {:18.2f} | {:20.2f} | {:8.2f} |\n", to_string(device),
             microseconds([&] { out = eval(formula(a, b)); }),
             microseconds([&] { eval(formula(a, b), {.out = out}); }),
             microseconds([&] { plan.run({a, b}, {.out = out}); }));
}

/// 300 nodes, which make 1 of 1.
Expr long_formula(const Expr& x) {
  Expr y = x;
  for (int step = 0; step < 100; ++step) y = y * x * (1.0 + 0x1p-40 * step);
  return y;
}

void report_long_row(Device device) {
  const Tensor x = eval(ones({16}, {.device = device})), out = empty({16}, float32, device);
  const auto microseconds = [&](const std::function<void()>& call) {
    eval(0, {.out = out});
    const double seconds = seconds_per_call(call, device);
    require_close("a long formula", out, x);
    return seconds * 1e6;
  };
  const Expr y = long_formula(x);
  const Plan plan = prepare(long_formula, x);
  fmt::print("| {:6} | {:12.2f} | {:15.2f} | {:12.2f} | {:8.2f} |\n", to_string(device),
             microseconds([&] { eval(long_formula(x), {.out = out}); }),
             microseconds([&] { eval(y, {.out = out}); }),
             microseconds([&] { prepare(long_formula, x).run({x}, {.out = out}); }),
             microseconds([&] { plan.run({x}, {.out = out}); }));
}

}  // namespace

void report_latency() {
  fmt::print(
      "\nrelu(1.5a + 0.5b) on 1,024 elements, in us a call.\n\n"
      "| Device | Afresh, new output | Afresh, given output | Prepared |\n"
      "|--------|-------------------:|---------------------:|---------:|\n");
  report_row(cpu());
  if (cuda_device_count() > 0) report_row(cuda(0));

  fmt::print(
      "\nA formula of 300 nodes on 16 elements, in us a call.\n\n"
      "| Device | Built afresh | Evaluated again | Traced again | Prepared |\n"
      "|--------|-------------:|----------------:|-------------:|---------:|\n");
  report_long_row(cpu());
  if (cuda_device_count() > 0) report_long_row(cuda(0));
}

}  // namespace fusewise::bench
