#include "exec/function.hpp"

#include "core/arena.hpp"
#include "core/lru_cache.hpp"

namespace fusewise::exec {
namespace {

std::shared_ptr<const Executable> find_plan(Capture& capture, const Executable* model) {
  constexpr std::size_t capacity_bytes = 64 << 20;
  static auto& cache = *new LruCache<Executable>(capacity_bytes);
  std::shared_ptr<const Executable> plan = cache.find(capture.key);
  if (!plan) {
    auto [fused, buffers] = capture.plan();
    const std::size_t outputs = buffers.size() - capture.leaves.tensors.size() - output_buffer(0);
    plan = std::make_shared<Executable>(
        std::move(fused), std::move(buffers), outputs, capture.call.arguments.size(),
        Target{capture.device, capture.call.precision, capture.backend}, model);
    cache.insert(capture.key, plan, plan->weight() + capture.key.bytes().size());
  }
  if (model != nullptr) plan->check_like(*model);
  return plan;
}

}  // namespace

Function::Function(std::span<const Expr> exprs, const Call& call, std::pmr::memory_resource* memory,
                   const Function* model)
    : trace_(call.trace), words_(memory), inputs_(memory), leaves_(memory) {
  Arena<4096> arena;
  Capture capture(exprs, call, &arena);
  executable_ = find_plan(capture, model != nullptr ? &model->executable() : nullptr);
  executable_->bind(capture.leaves, words_);
  inputs_ = capture.inputs;
  leaves_ = capture.leaves;
}

Leaves Function::leaves_with(std::span<const Argument> arguments,
                             std::pmr::memory_resource* memory) const {
  Leaves leaves(memory);
  leaves = leaves_;
  leaves.set(arguments);
  return leaves;
}

bool Function::suits(const Leaves& leaves, std::span<const Tensor> outputs) const {
  const auto is_where_it_was = [&](const auto& entry) {
    return &entry.first->tensor(trace_) == entry.second;
  };
  return std::ranges::all_of(inputs_, is_where_it_was) && executable_->suits(leaves, outputs);
}

}  // namespace fusewise::exec
