#pragma once

#include "cpu/attend/blocking.hpp"
#include "cpu/attend/part_kernels.hpp"
#include "kernel/backend.hpp"

namespace fusewise::host {

/// Small functions are compiled that pack, multiply, take the softmax and run each part. The loops
/// around them, which blocking.hpp describes, are those of a `Worker`.
class AttentionSchedule final : public kernel::Schedule {
 public:
  AttentionSchedule(kernel::Loop loop, const kernel::Attention& attention);

  void add_class(Key& key) const override;
  std::string describe() const override;
  std::string print(std::span<const ir::Program> programs, std::size_t scalar_words) const override;
  void launch(const kernel::Code& code, std::span<const std::uint64_t> words,
              Stream stream) const override;

 private:
  class Worker;

  kernel::AttentionLoop parts() const { return {loop(), attention_}; }
  /// A cache may be nearly empty, so they depend on the lengths of each launch.
  AttentionTasks plan_tasks(const MachineCode& code, std::span<const std::uint64_t> words) const;

  kernel::Attention attention_;
  AttentionBlocking blocking_;
  PartKernels kernels_;
  /// With all the keys in use.
  AttentionTasks full_tasks_;
};

}  // namespace fusewise::host
