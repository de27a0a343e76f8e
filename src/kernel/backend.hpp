#pragma once

// What a device must provide, beside its `Runtime`. It never sees an operation.

#include <fusewise/eval.hpp>
#include <memory>
#include <span>
#include <string>

#include "core/key.hpp"
#include "ir/program.hpp"
#include "kernel/regions.hpp"
#include "kernel/unrolling.hpp"

namespace fusewise::kernel {

/// A compiled kernel. Destroying it frees its code.
class Code {
 public:
  virtual ~Code() = default;
};

/// One loop fitted to one of a device's skeletons.
class Schedule {
 public:
  explicit Schedule(Loop loop) : loop_(std::move(loop)) {}
  virtual ~Schedule() = default;

  const Loop& loop() const { return loop_; }

  /// Adds the layout class: all that `print` depends on, beside the program and the operands'
  /// roles, widths and fields. Extents, strides and addresses are not part of it.
  virtual void add_class(Key& key) const = 0;
  virtual std::string describe() const = 0;
  /// regions.hpp lists the programs.
  virtual std::string print(std::span<const ir::Program> programs,
                            std::size_t scalar_words) const = 0;
  virtual Keeping keeping() const { return Keeping::nothing; }
  virtual std::int64_t workspace_bytes() const { return 0; }
  /// Whether its last pass over memory goes from the end to the start.
  virtual bool ends_backwards() const { return false; }

  /// Kernels that have the same key, and the same class here other than 0, can share a launch.
  virtual int sharing_class() const { return 0; }
  /// Makes it launch the loops of `others` with its own.
  virtual void share_with(std::vector<std::unique_ptr<Schedule>>&& /*others*/,
                          std::size_t /*scalar_words*/) {}

  /// `words` holds each operand's address, then the scalars, then that of any workspace. Then come
  /// the same for each other loop that shares the launch.
  virtual void launch(const Code& code, std::span<const std::uint64_t> words,
                      Stream stream) const = 0;

 private:
  Loop loop_;
};

/// A product that a library computes. There is no source, and its class is the whole problem.
class LibraryCall : public Schedule {
 public:
  using Schedule::Schedule;

  std::string print(std::span<const ir::Program>, std::size_t) const final { return {}; }
  virtual std::shared_ptr<const Code> configure() const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual ir::Natives natives(Precision precision) const = 0;
  /// A schedule is right for addresses that are equal to its own modulo this many bytes.
  virtual std::int64_t alignment() const = 0;
  /// Narrower values are widened to wait in a `Slot`.
  virtual int min_slot_bits() const = 0;
  /// Whether a kernel has ended, and any fault is known, by the time that its launch returns.
  virtual bool raises_faults_at_once() const = 0;
  /// The work that one more kernel must save, in the units of `ops::Definition::cost`.
  virtual std::int64_t kernel_cost() const = 0;
  /// The most work, in those units, that the taps of a stencil may together spend on their input.
  /// Beyond that it is quicker to store.
  virtual int max_cost_of_taps() const = 0;
  /// The most loads that the taps of a window may be unrolled into. Beyond that a loop is quicker.
  virtual int max_loads_of_taps() const = 0;
  virtual Sharing sharing() const = 0;
  /// Whether it takes a sort with `Sort::summed`.
  virtual bool sorts_can_sum() const = 0;
  /// The most that all the stores with `Operand::summed_rows` may take of one row. It may be 0.
  virtual std::int64_t max_summed_row_bytes() const = 0;
  /// The fewest elements for which such stores are quicker than reading a tensor again.
  virtual std::int64_t min_summed_size() const = 0;
  /// Whether to run a simplified row program that has `Loop::outer_reduced` axes as one kernel.
  virtual bool takes_outer_reduced(const Loop& loop) const = 0;
  virtual std::unique_ptr<Schedule> schedule(Loop loop, const Nest& nest) const = 0;
  virtual std::shared_ptr<const Code> compile(const std::string& source) const = 0;

  virtual MatrixFormat matrix_format(const Arithmetic& arithmetic, std::int64_t k,
                                     std::int64_t columns) const = 0;
  /// Whether to compute a factor that is not plain in the product's kernel, rather than store it.
  virtual bool takes_prologue(ProductLoop parts, const Factor& factor) const = 0;
  /// If not, the sums are stored, and another kernel runs the epilogue. A back end takes every
  /// product of two factors that only stores its sums, row-major and in their own dtype.
  virtual bool takes_epilogue(ProductLoop parts) const = 0;
};

/// Only `compile` and `configure` need the device to be present.
const Backend& backend_of(Device device);
/// How many threads the host may keep busy.
int host_thread_count();

}  // namespace fusewise::kernel
