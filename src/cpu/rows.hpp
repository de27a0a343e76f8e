#pragma once

#include "cpu/batching.hpp"
#include "cpu/jit.hpp"
#include "cpu/print_access.hpp"
#include "plan/backend.hpp"

namespace fusewise::host {

/// Runs a row program. Its row and element programs are ordinary kernels, for which each slot is
/// one more operand in a buffer. The values for the folds go to a `Tray`, a tile at a time.
class RowSchedule final : public plan::Schedule {
 public:
  RowSchedule(plan::Loop loop, plan::Passes passes);

  void add_class(plan::Key& key) const override;
  std::string describe() const override;
  std::string print(std::span<const ir::Program> programs, std::size_t scalar_words) const override;
  plan::Keeping keeping() const override;
  void launch(const plan::Code& code, std::span<const std::uint64_t> words,
              Stream stream) const override;

 private:
  class Worker;

  /// How one kind of kernel reaches the operands, and then the slots.
  struct Reach {
    std::vector<Access> accesses;
    /// As `BlockFunction` takes them.
    std::vector<std::int64_t> steps;
  };

  void find_reaches();
  void lay_out_buffers();

  plan::Passes passes_;
  Batching batching_;
  Reach by_element_;
  Reach by_row_;
  /// What all operands that repeat stand still for, or 0.
  std::int64_t period_ = 0;
  /// Each slot's offset in the buffer of a batch. That of a fold is for its totals.
  std::vector<std::int64_t> slot_offsets_;
  std::int64_t batch_bytes_ = 0;
  /// The offset of each level's tray in the buffer of a task, and then the buffer's size.
  std::vector<std::int64_t> tray_offsets_;
};

}  // namespace fusewise::host
