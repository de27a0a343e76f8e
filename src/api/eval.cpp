#include <fusewise/eval.hpp>

#include "core/arena.hpp"
#include "core/float_mode.hpp"
#include "core/tensor_data.hpp"
#include "plan/pipeline.hpp"

namespace fusewise {
namespace {

/// Returns the new tensors, if `options.out` gave none.
std::vector<Tensor> evaluate(std::span<const Expr> exprs, const EvalOptions& options) {
  const DefaultFloatMode mode;
  Arena<16384> arena;
  const plan::Assignment assignment =
      plan::assign("eval", exprs, options.out, options.order, {}, arena);
  const plan::Request request{assignment.roots, assignment.destinations, assignment.device,
                              options.precision};
  const plan::Pipeline pipeline(request, plan::draft(request, arena));

  const Stream stream = resolve(options.stream);
  std::vector<Tensor> results;
  if (options.out.empty()) {
    for (const auto& [dtype, layout, address] : assignment.destinations) {
      results.push_back(
          allocate_dense(layout.shape, layout.strides, dtype, request.device, stream));
    }
  }
  pipeline.run({}, results.empty() ? std::span<const Tensor>(options.out) : results, nullptr,
               stream);
  return results;
}

}  // namespace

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
