#include "api/eval.hpp"

#include "core/arena.hpp"
#include "core/float_mode.hpp"
#include "core/stack.hpp"
#include "core/tensor_data.hpp"
#include "plan/pipeline.hpp"

namespace fusewise {
namespace {

// Inlined, its arena would be on the stack before that is known to be deep enough.
[[gnu::noinline]] std::vector<Tensor> plan_and_run(std::span<const Expr> exprs,
                                                   const EvalOptions& options, Bindings bindings) {
  const DefaultFloatMode mode;
  Arena<16384> arena;
  kernel::check_output_count("eval", exprs.size(), options.out.size());
  const kernel::Assignment assignment =
      kernel::assign("eval", exprs, options.out, options.order, bindings.arguments, arena);
  const kernel::Request request{assignment.roots,  assignment.destinations, assignment.device,
                                options.precision, bindings.arguments,      bindings.trace};
  const kernel::Pipeline pipeline(request, kernel::draft(request, arena));

  const Stream stream = resolve(options.stream, request.device);
  std::vector<Tensor> results;
  if (options.out.empty()) {
    for (const auto& [dtype, layout, address] : assignment.destinations) {
      results.push_back(
          allocate_dense(layout.shape, layout.strides, dtype, request.device, stream));
    }
  }
  pipeline.run(bindings.arguments, results.empty() ? std::span<const Tensor>(options.out) : results,
               options.out.size(), nullptr, stream);
  return results;
}

}  // namespace

std::vector<Tensor> evaluate(std::span<const Expr> exprs, const EvalOptions& options,
                             Bindings bindings) {
  std::vector<Tensor> results;
  with_deep_stack([&] { results = plan_and_run(exprs, options, bindings); });
  return results;
}

Tensor eval(const Expr& expr, const EvalOptions& options) {
  std::vector<Tensor> results = evaluate({&expr, 1}, options);
  if (results.empty()) return options.out[0];
  return std::move(results[0]);
}

std::vector<Tensor> eval(const std::vector<Expr>& exprs, const EvalOptions& options) {
  std::vector<Tensor> results = evaluate(exprs, options);
  if (results.empty()) return options.out;
  return results;
}

}  // namespace fusewise
