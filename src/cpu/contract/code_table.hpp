#pragma once

#include "cpu/codegen/llvm_text.hpp"
#include "ir/program.hpp"

namespace fusewise::host {

/// The float32s that a program computes from one 4-bit operand alone, for each of its 16 codes.
/// AVX-512 looks one up in a register sooner than it can even convert the code.
class CodeTable {
 public:
  static bool is_available();

  CodeTable(LlvmText& text, const ir::Program& program, std::span<const Typed> scalars,
            std::size_t port);

  /// Sets those instructions in `known`. It ignores all but the low four bits of `codes`.
  void look_up(const Typed& codes, int lanes, std::span<Typed> known) const;

 private:
  LlvmText& text_;
  /// By instruction.
  std::vector<std::pair<std::size_t, Typed>> tables_;
};

/// The int8 that a program stores for each code of its one 4-bit operand. AVX2 looks up every
/// byte of a register at once.
class ByteTable {
 public:
  static bool is_available();

  ByteTable(LlvmText& text, const ir::Program& program, std::span<const Typed> scalars,
            std::size_t port);

  /// Each lane of `codes` has eight. The results have the bytes of its first four, and of its last.
  std::vector<Typed> look_up(const Typed& codes, int lanes) const;

 private:
  LlvmText& text_;
  /// It repeats in each 128 bits of a register.
  Typed table_;
};

}  // namespace fusewise::host
