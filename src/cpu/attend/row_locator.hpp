#pragma once

#include "cpu/attend/part_kernel.hpp"

namespace fusewise::host {

/// Finds where each key's row lies, in the widest operand that keys or values are read from. If
/// that is gathered, as a paged cache is, a kernel computes the addresses.
class RowLocator {
 public:
  RowLocator(kernel::AttentionLoop parts, kernel::Part part, std::size_t function);

  /// 0 if no operand lies in rows.
  int row_bytes() const { return row_bytes_; }

  void add_class(Key& key) const;
  /// `program` is the part's.
  void print(LlvmText& text, const kernel::Loop& loop, ir::Program program,
             std::size_t scalar_words) const;
  /// Returns whether the rows hold the part's very elements. If not, an address may be invalid, for
  /// it reports no fault.
  bool locate(HeadContext& context, std::int64_t first_key, std::span<std::uintptr_t> rows) const;

 private:
  /// Among the loop's operands.
  std::size_t position_ = 0;
  int row_bytes_ = 0;
  bool is_plain_;
  bool is_gathered_ = false;
  /// Whether its other operands stand still along the features.
  bool has_steady_indices_ = false;
  bool has_nibbles_ = false;
  /// Over that operand alone, unless it is gathered.
  PartKernel kernel_;
};

}  // namespace fusewise::host
