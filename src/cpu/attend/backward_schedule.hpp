#pragma once

#include "cpu/attend/backward_blocking.hpp"
#include "cpu/attend/part_kernels.hpp"
#include "kernel/backend.hpp"

namespace fusewise::host {

/// Attention's backward pass. As in `AttentionSchedule`, a `Worker` has the loops around small
/// compiled functions.
class BackwardSchedule final : public kernel::Schedule {
 public:
  BackwardSchedule(kernel::Loop loop, const kernel::Attention& attention);

  void add_class(Key& key) const override { kernels_.add_class(key); }
  std::string describe() const override;
  std::string print(std::span<const ir::Program> programs, std::size_t scalar_words) const override;
  void launch(const kernel::Code& code, std::span<const std::uint64_t> words,
              Stream stream) const override;

 private:
  class Worker;

  kernel::AttentionLoop parts() const { return {loop(), attention_}; }

  kernel::Attention attention_;
  BackwardBlocking blocking_;
  PartKernels kernels_;
};

}  // namespace fusewise::host
