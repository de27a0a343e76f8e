#pragma once

#include "cpu/codegen/access.hpp"
#include "cpu/codegen/jit.hpp"
#include "cpu/reduce/batching.hpp"
#include "cpu/reduce/unrolling.hpp"
#include "kernel/backend.hpp"

namespace fusewise::host {

/// Runs a row program. Its row and element programs are ordinary kernels, for which each slot is
/// one more operand in a buffer. The values for the folds go to a `Tray`, a tile at a time.
/// A folding kernel leaves fewer, and so takes several tiles.
class RowSchedule final : public kernel::Schedule {
 public:
  RowSchedule(kernel::Loop loop, kernel::Nest nest);

  void add_class(Key& key) const override;
  std::string describe() const override;
  std::string print(std::span<const ir::Program> programs, std::size_t scalar_words) const override;
  kernel::Keeping keeping() const override;
  void launch(const kernel::Code& code, std::span<const std::uint64_t> words,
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

  kernel::Nest nest_;
  Batching batching_;
  Reach by_element_;
  Reach by_row_;
  Grouping grouping_;
  /// What all operands that repeat stand still for, or 0.
  std::int64_t period_ = 0;
  /// Row programs that reach only slots, which are padded, run on a whole register at least.
  std::int64_t min_rows_ = 0;
  /// Each slot's offset in the buffer of a batch. That of a fold is for its totals.
  std::vector<std::int64_t> slot_offsets_;
  std::int64_t batch_bytes_ = 0;
  /// Each level's tray takes the totals of the level below, or at level 0 the values of a tile.
  struct Level {
    /// In the buffer of a task.
    std::int64_t offset;
    /// Of a row, the values that it holds, and the elements that they stand for.
    std::int64_t capacity;
    std::int64_t span;
  };
  std::vector<Level> levels_;
  std::int64_t tray_bytes_ = 0;
};

}  // namespace fusewise::host
