#pragma once

#include "exec/executable.hpp"

namespace fusewise::exec {

/// A plan from the plan cache, bound to the tensors and scalars that some expressions hold. Those
/// must outlive it. `eval`, `prepare` and `fuse` all run through one.
class Function {
 public:
  /// With `model` it compiles nothing, and throws unless it needs exactly the model's kernels.
  Function(std::span<const Expr> exprs, const Call& call,
           std::pmr::memory_resource* memory = std::pmr::get_default_resource(),
           const Function* model = nullptr);

  const Executable& executable() const { return *executable_; }
  /// Those that the expressions hold.
  std::span<const TensorData* const> tensors() const { return leaves_.tensors; }

  /// Whether it is right for a later call, whose arguments have the types of the first's.
  bool suits(std::span<const Argument> arguments, std::span<const Tensor> outputs) const;
  void run(std::span<const Argument> arguments, const Executable::Run& run) const {
    executable_->run({arguments, leaves_}, words_, run);
  }

 private:
  std::uint64_t trace_;
  Leaves leaves_;
  Executable::Words words_;
  std::shared_ptr<const Executable> executable_;
};

}  // namespace fusewise::exec
