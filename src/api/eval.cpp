#include "api/eval.hpp"

#include "api/origins.hpp"
#include "core/arena.hpp"
#include "core/float_mode.hpp"
#include "core/lru_cache.hpp"
#include "core/stack.hpp"
#include "exec/function.hpp"
#include "exec/outputs.hpp"

namespace fusewise {
namespace {

/// The function of large expressions that were evaluated lately, which saves walking them again.
struct Recent {
  /// These keep no tensor alive, but they keep other nodes from taking the roots' addresses.
  std::vector<std::weak_ptr<const Node>> roots;
  exec::Function function;
};

LruCache<Recent>& recent_functions() {
  constexpr std::size_t capacity_bytes = 16 << 20;
  static auto& cache = *new LruCache<Recent>(capacity_bytes);
  return cache;
}

bool is_large(std::span<const Expr> exprs) {
  constexpr std::size_t min_nodes = 32;
  std::size_t nodes = 0;
  for (const Expr& expr : exprs) nodes += node_of(expr).tree_size;
  return nodes >= min_nodes;
}

// Inlined, its arena would be on the stack before that is known to be deep enough.
[[gnu::noinline]] std::vector<Tensor> plan_and_run(std::span<const Expr> exprs,
                                                   const EvalOptions& options, Bindings bindings) {
  const DefaultFloatMode mode;
  exec::check_output_count("eval", exprs.size(), options.out.size());
  std::vector<Tensor> results;
  const auto try_to_run = [&](const exec::Function& function, bool is_new) {
    const Device device = function.executable().device();
    const Stream stream = resolve(options.stream, device);
    results.clear();
    for (const auto& [dtype, layout, address] :
         function.executable().outputs().subspan(options.out.size())) {
      results.push_back(allocate_dense(layout.shape, layout.strides, dtype, device, stream));
    }
    const std::span<const Tensor> outputs = results.empty() ? std::span(options.out) : results;
    if (!is_new && !function.suits(bindings.arguments, outputs)) return false;
    if (!bindings.trusts_origins) check_origins(function.tensors(), stream);
    function.run(bindings.arguments, {outputs, options.out.size(), stream});
    return true;
  };

  Arena<2048> arena;
  const exec::Call call{
      "eval", options.out, options.order, options.precision, bindings.arguments, bindings.trace};
  if (bindings.trace != 0 || !is_large(exprs)) {
    try_to_run(exec::Function(exprs, call, &arena), true);
    return results;
  }

  Key key(&arena);
  key.add(options.out.size(), options.order, options.precision);
  for (const Expr& expr : exprs) key.add(&node_of(expr));
  if (const auto recent = recent_functions().find(key);
      recent && try_to_run(recent->function, false))
    return results;
  const auto recent = std::make_shared<Recent>(Recent{{}, exec::Function(exprs, call)});
  for (const Expr& expr : exprs) recent->roots.push_back(expr.internals());
  recent_functions().insert(key, recent, recent->function.executable().weight());
  try_to_run(recent->function, true);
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
