#pragma once

#include "cpu/jit.hpp"
#include "cpu/print_access.hpp"
#include "plan/backend.hpp"

namespace fusewise::host {

/// Cuts a loop into two-dimensional blocks, and shares them among threads. The columns run along
/// the inner axis. The rows run along the next, or along the axis that a transposed operand is
/// contiguous in. Only the blocks are compiled, so one kernel serves every rank.
class BlockSchedule final : public plan::Schedule {
 public:
  explicit BlockSchedule(plan::Loop loop);

  void add_class(plan::Key& key) const override;
  std::string describe() const override;
  std::string print(const ir::Program& program, std::size_t scalar_words) const override;
  void launch(const plan::Code& code, std::span<const std::uint64_t> words,
              Stream stream) const override;

 private:
  std::int64_t rows() const { return row_axis_ ? loop().extents[*row_axis_] : 1; }
  std::int64_t columns() const { return loop().extents.back(); }
  std::int64_t extent_in_block(std::size_t axis) const;

  bool choose_row_axis();
  void choose_threads();
  void choose_blocks(bool transposes);
  void choose_order(bool transposes);
  Access choose_access(const plan::Operand& operand) const;

  std::uint64_t streaming_stores(std::span<const std::uint64_t> words) const;
  void run_blocks(BlockFunction* function, std::span<const std::uint64_t> words,
                  std::uint64_t streaming, std::int64_t begin, std::int64_t end) const;
  void stage(std::span<std::uint64_t> addresses, std::int64_t rows, std::int64_t columns) const;

  std::optional<std::size_t> row_axis_;
  std::int64_t block_rows_ = 1;
  std::int64_t block_columns_ = 1;
  /// The axes in the order that blocks advance, slowest first.
  Axes order_;
  std::int64_t block_count_ = 1;
  int threads_ = 1;
  bool outgrows_cache_ = false;
  bool stages_ = false;
  std::vector<Access> accesses_;
  /// As `BlockFunction` takes them.
  std::vector<std::int64_t> steps_;
};

}  // namespace fusewise::host
