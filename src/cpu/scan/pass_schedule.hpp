#pragma once

#include "core/arena.hpp"
#include "cpu/codegen/access.hpp"
#include "cpu/codegen/jit.hpp"
#include "cpu/codegen/read_ahead.hpp"
#include "cpu/scan/print_sweep.hpp"

namespace fusewise::host {

/// A place in a buffer that has a plane of `size` values for each slot.
struct Values {
  std::uintptr_t buffer;
  std::int64_t size;
  std::int64_t position = 0;

  Values operator+(std::int64_t distance) const { return {buffer, size, position + distance}; }
};

/// What scans and ragged reductions share. Neighbouring rows are taken together, as a batch. The
/// programs are ordinary kernels, for which each slot is one more operand in a buffer.
class PassSchedule : public kernel::Schedule {
 public:
  void add_class(Key& key) const final;
  std::string print(std::span<const ir::Program> programs, std::size_t scalar_words) const final;

 protected:
  /// Runs the functions on one thread.
  class Worker {
   public:
    Worker(const PassSchedule& schedule, const kernel::Code& code,
           std::span<const std::uint64_t> words);
    ~Worker();
    Worker(const Worker&) = delete;
    Worker& operator=(const Worker&) = delete;

    void move_to(std::int64_t batch);
    /// The rows of the batch.
    std::int64_t width() const { return width_; }
    std::uintptr_t address_of(std::size_t slot, Values values) const;

    /// Runs a program on `count` elements of each row, from `first` on.
    void run(std::size_t program, std::int64_t first, std::int64_t count, Values slots);
    /// Runs a program that belongs to whole rows, for the first of them.
    void run_first_row(std::size_t program, Values slots);
    /// One level of a tree: `pairs` in each row, or along rows in all of them together.
    void sweep(Sweep sweep, Values children, Values parents, std::int64_t pairs);
    /// These take one value for each row.
    void combine(Values left, Values right, Values total);
    void copy(Values from, Values to) const;
    void clear(Values totals) const;

   private:
    void call(std::size_t function, std::array<Values, 3> sets, std::int64_t rows,
              std::int64_t columns);

    const PassSchedule& schedule_;
    const kernel::Loop& loop_;
    const MachineCode& code_;
    std::span<const std::uint64_t> words_;
    std::uint64_t streaming_ = 0;
    std::int64_t width_ = 0;
    Arena<1024> arena_;
    /// Each operand's address at the start of the batch.
    std::pmr::vector<std::uint64_t> starts_;
    std::pmr::vector<std::uint64_t> addresses_;
    PrefetchQueue queue_;
  };

  PassSchedule(kernel::Loop loop, kernel::Nest nest);

  /// Batches have `width` rows. In a buffer, those of a kernel lie `pitch` values apart.
  void set_batches(std::int64_t width, std::int64_t pitch);
  std::string describe_accesses() const;

  /// The axis along which the rows of a batch are neighbours.
  std::size_t batch_axis() const { return loop().inner() - (loop().is_across() ? 0 : 1); }
  std::int64_t batch_count() const;
  std::int64_t slot_bytes() const { return bytes_of(nest_.slots); }
  std::int64_t width() const { return width_; }
  std::int64_t pitch() const { return pitch_; }

 private:
  int most_lanes() const;

  kernel::Nest nest_;
  std::int64_t width_ = 0;
  std::int64_t pitch_ = 0;
  bool is_large_;
  ReadAhead read_ahead_;
  /// Of the operands and then the slots, as `BlockFunction` takes them.
  std::vector<Access> accesses_;
  std::vector<std::int64_t> steps_;
};

}  // namespace fusewise::host
