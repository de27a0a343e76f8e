#pragma once

#include "cpu/codegen/access.hpp"
#include "cpu/codegen/jit.hpp"
#include "cpu/contract/tiling.hpp"

namespace fusewise::host {

/// A box of a product's result, in the rows and columns of its `Tiling`.
struct Strip {
  std::int64_t first_row;
  std::int64_t rows;
  std::int64_t first_column;
  std::int64_t columns;
};

/// An ordinary element-wise kernel, which loads the sums of a strip while they are in L1. Run
/// stores go to buffers, where a second function combines them.
class Epilogue {
 public:
  static constexpr std::size_t function_count = 2;

  Epilogue(kernel::ProductLoop parts, const Tiling& tiling);

  void add_class(Key& key) const;
  std::string describe() const;
  /// Adds the functions from number 0 on.
  void print(LlvmText& text, std::span<const ir::Program> programs, std::size_t scalar_words) const;

  /// The ports of its kernel: the loop's operands, and then the sums.
  std::size_t port_count() const { return operands_.size(); }
  std::int64_t buffer_bytes() const { return run_buffer_bytes_ * std::ssize(run_stores_); }

  /// What a thread runs it with.
  struct Context {
    const MachineCode& code;
    /// Of the loop's operands, at this batch.
    std::span<const std::uint64_t> addresses;
    const std::uint64_t* scalars;
    /// Room for `port_count` addresses, and for `buffer_bytes`.
    std::span<std::uint64_t> ports;
    std::uintptr_t buffer;
  };

  /// The strip is at most a tile high, unless the product is small. The sums of a second right
  /// factor are `distance` later.
  void run(const Context& context, const Strip& strip, std::uintptr_t sums,
           std::int64_t distance) const;

  /// Visits the start and the length of each run of bytes that is worth prefetching for a strip.
  void for_each_run(std::span<const std::uint64_t> addresses, const Strip& strip,
                    const auto& visit) const {
    for (const std::size_t i : prefetched_) {
      const std::uint64_t start = address_at(addresses, i, strip.first_row, strip.first_column);
      for (std::int64_t row = 0; row < strip.rows; ++row)
        visit(start + row * steps_[i], strip.columns * operands_[i].bits / 8);
    }
  }

 private:
  struct RunStore : kernel::RunStore {
    std::int64_t row_step;
    std::int64_t run_step;
  };

  std::uint64_t address_at(std::span<const std::uint64_t> addresses, std::size_t operand,
                           std::int64_t row, std::int64_t column) const {
    return addresses[operand] + row * steps_[operand] + column * steps_[port_count() + operand];
  }
  void store_runs(const Context& context, const Strip& strip) const;

  std::size_t own_operands_;
  std::size_t sum_count_;
  std::vector<kernel::Operand> operands_;
  std::vector<Access> accesses_;
  /// As `BlockFunction` takes them.
  std::vector<std::int64_t> steps_;
  std::vector<std::size_t> prefetched_;
  std::vector<RunStore> run_stores_;
  /// Of a buffer's rows, in values.
  std::int64_t run_pitch_;
  std::int64_t run_buffer_bytes_;
};

}  // namespace fusewise::host
