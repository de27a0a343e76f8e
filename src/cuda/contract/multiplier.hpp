#pragma once

// Which of a chip's instructions multiply, and in what format they take their matrices.

#include <functional>

#include "cuda/codegen/cuda_text.hpp"
#include "cuda/runtime/chip.hpp"
#include "kernel/product.hpp"

namespace fusewise::gpu {

enum class Multiplier : std::uint8_t {
  tensor_cores,
  fma,
  /// The steps of Hopper's tensor cores, in software.
  replay,
};

/// Whether a chip's tensor cores give the bits that summation.hpp describes.
struct TensorCoreBits {
  bool of_halves;
  bool of_doubles;
};

/// It calls `test` only if the answer depends on that.
Multiplier choose_multiplier(const Chip& chip, const kernel::Arithmetic& arithmetic,
                             const std::function<TensorCoreBits()>& test);

kernel::MatrixFormat format_for(const Chip& chip, const kernel::Arithmetic& arithmetic,
                                Multiplier multiplier);

/// As `mma` and `wgmma` spell an operand's type.
std::string_view ptx_name(DType dtype);

/// Defines `replays`, and the constants that `replay_step` takes for factors of these dtypes.
void print_replay_constants(CudaText& text, kernel::BySide<DType> dtypes, Multiplier multiplier);

}  // namespace fusewise::gpu
