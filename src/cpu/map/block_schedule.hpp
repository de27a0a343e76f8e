#pragma once

#include "cpu/codegen/jit.hpp"
#include "cpu/map/blocking.hpp"
#include "kernel/backend.hpp"

namespace fusewise::host {

/// Shares the blocks of a loop among threads. Only a plane of rows and columns is compiled, so one
/// kernel serves every rank. An operand that does not lie in such rows is staged: each block of it
/// is first copied to a buffer where it does.
class BlockSchedule final : public kernel::Schedule {
 public:
  explicit BlockSchedule(kernel::Loop loop);

  void add_class(Key& key) const override;
  std::string describe() const override;
  std::string print(std::span<const ir::Program> programs, std::size_t scalar_words) const override;
  void launch(const kernel::Code& code, std::span<const std::uint64_t> words,
              Stream stream) const override;

 private:
  class Worker;

  /// The operands as the kernel finds them. A staged one's address is its offset in the buffer.
  const std::vector<kernel::Operand>& kernel_operands() const {
    return blocking_.stages ? after_staging_ : loop().operands;
  }
  std::int64_t rows_of(const Shape& box) const { return row_axis_ ? box[*row_axis_] : 1; }

  void choose_row_axis();
  void lay_out_buffer();
  void run(BlockFunction* function, std::span<const std::uint64_t> words) const;

  Blocking blocking_;
  bool uses_table_;
  std::optional<std::size_t> row_axis_;
  std::vector<kernel::Operand> after_staging_;
  std::int64_t buffer_bytes_ = 0;
  /// As `BlockFunction` takes them.
  std::vector<std::int64_t> steps_;
};

}  // namespace fusewise::host
