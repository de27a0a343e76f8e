#pragma once

#include "cpu/codegen/jit.hpp"
#include "cpu/map/blocking.hpp"

namespace fusewise::host {

/// Replaces a costly kernel of one narrow input, such as `gelu` of bfloat16. The kernel itself
/// fills the table, so the bits are the same.
class LookupTable {
 public:
  static bool pays_for(const kernel::Loop& loop, const Blocking& blocking);

  /// `words` are those of a launch of `kernel`.
  LookupTable(const kernel::Loop& loop, BlockFunction* kernel,
              std::span<const std::uint64_t> words);

  /// To launch in the kernel's place.
  BlockFunction* function() const { return function_; }
  std::span<const std::uint64_t> words() const { return words_; }

 private:
  std::vector<std::uint32_t> entries_;
  BlockFunction* function_ = nullptr;
  /// The input's address, the output's and the table's.
  std::array<std::uint64_t, 3> words_{};
};

}  // namespace fusewise::host
