#pragma once

#include "cpu/codegen/access.hpp"
#include "cpu/codegen/jit.hpp"
#include "cpu/reduce/batching.hpp"
#include "cpu/reduce/summed_stores.hpp"
#include "cpu/reduce/unrolling.hpp"
#include "kernel/backend.hpp"

namespace fusewise::host {

/// Runs a row program. Its row and element programs are ordinary kernels, for which each slot is
/// one more operand in a buffer. The values to reduce go to `Partials`, a tile at a time. A
/// reducing kernel leaves fewer of them, and so takes several tiles.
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

  /// The functions that each pass may have beside its programs, after which they are numbered.
  enum Extra : std::uint8_t { by_many, by_parts, reducing_kernel, extra_count };

  static std::size_t number_of(Extra extra, const kernel::Nest& nest, std::size_t pass) {
    return kernel::deciding_program(nest.regions.size()) + 1 + extra_count * pass + extra;
  }

  /// Those of `SummedStores` follow.
  std::size_t first_sum() const { return number_of(by_many, nest_, nest_.regions.size()); }

  /// How one kind of kernel addresses the operands, and then the slots.
  struct Addressing {
    std::vector<Access> accesses;
    /// As `BlockFunction` takes them.
    std::vector<std::int64_t> steps;
  };

  void choose_addressing();
  void lay_out_buffers();

  kernel::Nest nest_;
  Batching batching_;
  SummedStores sums_;
  Addressing by_element_;
  Addressing by_row_;
  /// For the element programs, from one plane of a batch to the next.
  std::vector<std::int64_t> plane_steps_;
  Unrolling unrolling_;
  /// Operands that repeat keep their value for this many elements. 0 if there are none.
  std::int64_t period_ = 0;
  /// Row programs that reach only slots, which are padded, run on a whole register at least.
  std::int64_t min_rows_ = 0;
  /// Each slot's offset in the buffer of a batch. That of an accumulator is for its totals.
  std::vector<std::int64_t> slot_offsets_;
  std::int64_t batch_bytes_ = 0;
  /// Long rows are reduced in levels. Each has `Partials` for the totals of the level below, or at
  /// level 0 for the values of a tile.
  struct Level {
    /// In the buffer of a task.
    std::int64_t offset;
    /// Of a row, the values that it holds, and the elements that they stand for.
    std::int64_t capacity;
    std::int64_t span;
  };
  std::vector<Level> levels_;
  std::int64_t partials_bytes_ = 0;
};

}  // namespace fusewise::host
