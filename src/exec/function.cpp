#include "exec/function.hpp"

#include "core/arena.hpp"
#include "core/lru_cache.hpp"
#include "core/scalar_bits.hpp"

namespace fusewise::exec {
namespace {

std::shared_ptr<const Executable> find_plan(Capture& capture, const Executable* model) {
  constexpr std::size_t capacity_bytes = 64 << 20;
  static auto& cache = *new LruCache<Executable>(capacity_bytes);
  std::shared_ptr<const Executable> plan = cache.find(capture.key);

  // Scalars that are equal at the first call are taken to be one constant, written twice, until a
  // call shows that they are not. So chance cannot keep asking for new kernels.
  EqualScalars equal = model != nullptr ? model->relies_on()
                       : plan           ? plan->relies_on()
                                        : capture.equal_scalars();
  const Values values{capture.call.arguments, capture.leaves};
  std::erase_if(equal, [&](auto pair) {
    return scalar_bits(values.scalar(pair.first)) != scalar_bits(values.scalar(pair.second));
  });

  if (!plan || plan->relies_on() != equal) {
    const Target target{capture.device, capture.call.precision, capture.backend};
    plan = std::make_shared<Executable>(capture.plan(equal), target, model);
    cache.insert(capture.key, plan, plan->weight() + capture.key.bytes().size());
  }
  if (model != nullptr) plan->check_like(*model);
  return plan;
}

}  // namespace

Function::Function(std::span<const Expr> exprs, const Call& call, std::pmr::memory_resource* memory,
                   const Function* model)
    : trace_(call.trace), leaves_(memory), words_(memory) {
  Arena<4096> arena;
  Capture capture(exprs, call, leaves_, &arena);
  executable_ = find_plan(capture, model != nullptr ? &model->executable() : nullptr);
  executable_->bind({call.arguments, leaves_}, words_);
}

bool Function::suits(std::span<const Argument> arguments, std::span<const Tensor> outputs) const {
  for (const auto& [input, tensor] : leaves_.inputs) {
    if (&input->tensor(trace_) != tensor) return false;
  }
  return executable_->suits({arguments, leaves_}, outputs);
}

}  // namespace fusewise::exec
