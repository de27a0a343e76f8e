#pragma once

#include <string>

namespace fusewise::host {

/// The instruction set that kernels are compiled for: the host's, or the level in `FUSEWISE_CPU`.
struct Target {
  std::string name;
  /// In LLVM's form; empty for a level, whose name says it all.
  std::string features;
  int vector_bits = 128;
  /// Whether loads and stores of every width can be masked.
  bool has_masks = false;
  bool has_float16 = false;
  /// AVX-512's dot products, which no level includes.
  bool has_int8_dot = false;
  bool has_bfloat16_dot = false;
  /// Whether the processor has it. A process must still ask for it.
  bool has_amx = false;

  /// AMD's cores want memory walked in other ways than Intel's.
  bool is_zen() const { return name.starts_with("znver"); }
  /// Other cores keep more lines in flight if they prefetch from several pages at once.
  bool likes_one_stream() const { return name == "znver5"; }
};

const Target& target();

}  // namespace fusewise::host
