#pragma once

#include "core/key.hpp"
#include "cpu/codegen/access.hpp"
#include "cpu/codegen/jit.hpp"
#include "cpu/codegen/llvm_text.hpp"
#include "kernel/loop.hpp"

namespace fusewise::host {

/// The stores of a row program that hold the sum of a run of rows. The program writes each row of a
/// run to a buffer in the cache, and one more kernel for each store adds them up.
class SummedStores {
 public:
  /// The runs lie along the loop's last axis but one. The buffer has `rows`, which are whole runs.
  SummedStores(const kernel::Loop& loop, std::int64_t rows);

  /// The rows of a whole run. It is 1 if no store is summed.
  int run() const { return run_; }
  std::int64_t buffer_bytes() const { return buffer_bytes_; }
  /// The loop's operands, with those stores as they lie in the buffer.
  const std::vector<kernel::Operand>& operands() const { return operands_; }
  /// A bit for each of those among the first 64 operands.
  std::uint64_t operand_bits() const;

  void add_class(Key& key) const;
  /// Its functions are numbered from `first` on.
  void print(LlvmText& text, std::size_t first) const;

  /// Points the stores among `addresses` at the first row of the buffer.
  void point_at(std::uintptr_t buffer, std::span<std::uint64_t> addresses) const;
  /// Adds up the first `rows` of the buffer. `targets` has each operand's address for the first
  /// run.
  void store(const MachineCode& code, std::size_t first, std::uintptr_t buffer, std::int64_t rows,
             std::span<const std::uint64_t> targets) const;

 private:
  struct Sum {
    std::size_t operand;
    /// In bytes, as the rest are.
    std::int64_t offset;
    std::int64_t pitch;
    std::int64_t target_pitch;
    std::int64_t target_step;
    Access target_access;
  };

  int run_;
  std::int64_t length_;
  std::vector<kernel::Operand> operands_;
  std::vector<Sum> sums_;
  std::int64_t buffer_bytes_ = 0;
};

}  // namespace fusewise::host
