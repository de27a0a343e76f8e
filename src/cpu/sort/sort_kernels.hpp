#pragma once

#include "cpu/codegen/access.hpp"
#include "cpu/codegen/jit.hpp"
#include "cpu/codegen/read_ahead.hpp"

namespace fusewise::host {

/// Keys, and in another array the values that they carry. That is null if they carry none.
template <class Key, class Value>
struct Pairs {
  Key* keys;
  Value* values;

  Pairs from(std::int64_t i) const { return {keys + i, values != nullptr ? values + i : nullptr}; }
  void copy_to(Pairs target, std::int64_t count) const {
    std::copy_n(keys, count, target.keys);
    if (values != nullptr) std::copy_n(values, count, target.values);
  }
};

/// The same columns of some rows that are neighbours along the last batch axis.
struct RowBlock {
  std::int64_t first_row;
  std::int64_t rows;
  std::int64_t first_column;
  std::int64_t columns;
  /// The elements from one row to the next in a buffer that holds it.
  std::int64_t pitch = columns;
};

/// A sort's prologue and epilogue, as element-wise kernels between its operands and a buffer.
class SortKernels {
 public:
  SortKernels(kernel::SortLoop parts, std::int64_t block_rows);

  void add_class(Key& key) const;
  std::string describe() const;
  std::string print(std::span<const ir::Program> programs, std::size_t scalar_words) const;

  /// Runs them on one thread.
  class Runner {
   public:
    Runner(const SortKernels& kernels, const MachineCode& code,
           std::span<const std::uint64_t> words);

    /// Positions are not filled in.
    template <class Key, class Value>
    void read(const RowBlock& block, Pairs<Key, Value> to) {
      run(kernel::Sort::prologue_program, block, to.keys, to.values);
    }
    template <class Key, class Value>
    void write(const RowBlock& block, Pairs<Key, Value> from) {
      run(kernel::Sort::epilogue_program, block, from.keys, from.values);
    }

   private:
    void run(std::size_t program, const RowBlock& block, void* keys, void* values);

    const SortKernels& kernels_;
    const MachineCode& code_;
    std::span<const std::uint64_t> words_;
    /// As a `BlockFunction` takes them.
    std::vector<std::uint64_t> addresses_;
    std::vector<std::int64_t> steps_;
  };

 private:
  kernel::SortLoop parts_;
  /// For each program, whether its vectors run across the rows.
  std::array<bool, 2> is_across_;
  std::vector<Access> accesses_;
  ReadAhead read_ahead_;
};

}  // namespace fusewise::host
